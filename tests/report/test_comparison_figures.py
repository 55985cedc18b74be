"""The figures of a comparison."""

from endec.evaluation.comparison.comparison_schema import PairwiseDifference
from endec.report.comparison_figures import plot_differences


def make_difference(metric, is_significant):
    return PairwiseDifference(
        a="first",
        b="second",
        measure=metric,
        score_a=0.9,
        score_b=0.8,
        difference=0.1,
        low=None,
        high=None,
        p=None,
        p_corrected=None,
        supported=is_significant,
        detectable=None,
    )


def test_legend_of_differences_matches_markers():
    figure = plot_differences([make_difference("accuracy", True), make_difference("macro F1", False)], 0.1)
    legend = figure.legends[0]
    markers = [line for line in figure.axes[0].lines if line.get_marker() == "o"]
    assert [text.get_text() for text in legend.get_texts()] == ["Significant", "Not significant"]
    for handle, marker in zip(legend.legend_handles, markers, strict=True):
        assert handle.get_color() == marker.get_color()
        assert handle.get_markerfacecolor() == marker.get_markerfacecolor()
