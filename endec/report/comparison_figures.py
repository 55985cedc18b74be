"""The figures of a comparison. A configuration has the same line style in all of them."""

import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import auc, roc_curve

from endec.evaluation.comparison.comparison_schema import ComparisonSummary, PairwiseDifference
from endec.evaluation.comparison.configurations import Configurations
from endec.evaluation.comparison.prediction_alignment import AlignedPredictions
from endec.labels import BINARY_CLASSES, sort_classes
from endec.report.figures import create_axes, save_figure

_COLOR_COUNT = 7
_LINE_STYLES = ("-", "--", "-.")
_SIGNIFICANT_COLOR = "C0"
_INSIGNIFICANT_COLOR = "#555555"
_LEGEND_FONT_SIZE = 8
_LEGEND_LINE_LENGTH = 40
_MAX_TICK_LABEL_LENGTH = 32
_MAX_FILE_STEM_LENGTH = 60
_MAX_MARKED_EPOCH_COUNT = 4  # Short curves get markers, without which a single epoch would be invisible.
_AXIS_LIMIT_PERCENT = 105  # Converts fractions to points, with a margin of 5%.

# The size of a plot of differences, in inches.
_FIGURE_WIDTH = 4.2
_AXIS_LABEL_HEIGHT = 1.1  # Includes the legend.
_ROW_HEIGHT = 0.28

_LEARNING_CURVE_TITLES = {"val_accuracy": "Validation accuracy", "val_loss": "Validation loss"}


def _get_line_style(index: int) -> dict[str, Any]:
    """Return the color and dash pattern of the configuration at `index`."""
    cycle_index, color_index = divmod(index, _COLOR_COUNT)
    return {"color": f"C{color_index}", "linestyle": _LINE_STYLES[cycle_index % len(_LINE_STYLES)]}


def _wrap_legend_label(label: str) -> str:
    """Wrap `label` to at most two lines."""
    return textwrap.fill(label, _LEGEND_LINE_LENGTH, max_lines=2)


def plot_differences(differences: list[PairwiseDifference], max_magnitude: float) -> Figure:
    """Plot the differences of one pair with their confidence intervals, on an axis that covers ±`max_magnitude`."""
    figure = Figure((_FIGURE_WIDTH, _AXIS_LABEL_HEIGHT + _ROW_HEIGHT * len(differences)), layout="constrained")
    axis_limit = _AXIS_LIMIT_PERCENT * max_magnitude
    axes = figure.add_subplot(xlabel="Difference in points (95% CI)", xlim=(-axis_limit, axis_limit))
    axes.axvline(0, color="gray", linestyle=":")
    for row_index, difference in enumerate(differences):
        color = _SIGNIFICANT_COLOR if difference.is_significant else _INSIGNIFICANT_COLOR
        if difference.lower_bound is not None and difference.upper_bound is not None:
            bounds = [100 * difference.lower_bound, 100 * difference.upper_bound]
            axes.plot(bounds, [row_index, row_index], color=color)
        fill_color = color if difference.is_significant else "white"
        axes.plot(100 * difference.difference, row_index, "o", color=color, markerfacecolor=fill_color)
    labels = [
        textwrap.shorten(difference.metric, _MAX_TICK_LABEL_LENGTH, placeholder="…") for difference in differences
    ]
    axes.set_yticks(range(len(differences)), labels)
    axes.set_ylim(len(differences) - 0.5, -0.5)
    legend_handles = [
        Line2D([], [], marker="o", color=_SIGNIFICANT_COLOR, label="Significant"),
        Line2D([], [], marker="o", color=_INSIGNIFICANT_COLOR, markerfacecolor="white", label="Not significant"),
    ]
    figure.legend(handles=legend_handles, loc="outside upper right", ncols=2, fontsize=_LEGEND_FONT_SIZE)
    return figure


def plot_class_roc_curves(aligned: AlignedPredictions, class_name: str) -> Figure | None:
    """Plot each run's one-vs-rest ROC curve for `class_name`, or return None if no run has its probabilities."""
    figure, axes = create_axes("False positive rate", "True positive rate")
    column = f"p_{class_name}"
    is_positive = aligned.images.truth == class_name
    legend_lines = []
    legend_labels = []
    for index, (name, runs) in enumerate(aligned.configurations.items()):
        line_width = 1.5 if len(runs) == 1 else 0.9
        areas = []
        for run in runs:
            if column not in run.predictions:
                continue
            false_positive_rates, true_positive_rates, _ = roc_curve(is_positive, run.predictions[column])
            axes.plot(false_positive_rates, true_positive_rates, linewidth=line_width, **_get_line_style(index))
            areas.append(auc(false_positive_rates, true_positive_rates))
        if areas:
            legend_lines.append(axes.lines[-1])
            legend_labels.append(_wrap_legend_label(f"{name} (AUC {np.mean(areas):.3f})"))
    if not legend_lines:
        return None
    axes.plot([0, 1], [0, 1], color="gray", linestyle=":")
    axes.legend(legend_lines, legend_labels, loc="lower right", fontsize=_LEGEND_FONT_SIZE)
    return figure


def plot_history_column(configurations: Configurations, column: str, title: str) -> Figure | None:
    """Plot `column` of history.csv for each run or fold, or return None if none has it."""
    figure, axes = create_axes("Epoch", title)
    legend_lines = []
    legend_labels = []
    for index, (name, runs) in enumerate(configurations.items()):
        histories = [history for run in runs for history in run.read_tables("history.csv") if column in history]
        for history in histories:
            epochs = pd.to_numeric(history["epoch"], errors="coerce")
            values = pd.to_numeric(history[column], errors="coerce")
            marker = "." if len(history) <= _MAX_MARKED_EPOCH_COUNT else ""
            axes.plot(epochs, values, linewidth=1, marker=marker, **_get_line_style(index))
        if histories:
            legend_lines.append(axes.lines[-1])
            legend_labels.append(_wrap_legend_label(name))
    if not legend_lines:
        return None
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(legend_lines, legend_labels, fontsize=_LEGEND_FONT_SIZE)
    return figure


def _save_figures(directory: Path, prefix: str, figure_by_caption: Mapping[str, Figure | None]) -> dict[str, str]:
    """Save the figures that exist under numbered names, and return their data URLs by caption."""
    url_by_caption = {}
    for number, (caption, figure) in enumerate(figure_by_caption.items(), 1):
        if figure is not None:
            file_stem = re.sub(r"\W+", "-", f"{prefix} {number} {caption}")[:_MAX_FILE_STEM_LENGTH]
            url_by_caption[caption] = save_figure(directory, file_stem, figure)
    return url_by_caption


def save_difference_figures(directory: Path, summary: ComparisonSummary) -> dict[str, str]:
    """Save one figure for each pair, all on the same scale, and return their data URLs by caption."""
    max_magnitude = max(
        abs(value)
        for difference in summary.differences
        for value in (difference.lower_bound, difference.upper_bound, difference.difference)
        if value is not None
    )
    figure_by_caption = {
        f"{name_a} minus {name_b}": plot_differences(differences, max_magnitude)
        for (name_a, name_b), differences in summary.differences_by_pair.items()
    }
    return _save_figures(directory, "differences", figure_by_caption)


def save_roc_figures(directory: Path, aligned: AlignedPredictions) -> dict[str, str]:
    """Save one figure for each class, and return their data URLs by caption."""
    classes = sort_classes(aligned.images.truth)
    if len(classes) <= len(BINARY_CLASSES):
        classes = classes[1:]  # The curve of the negative class mirrors that of the positive class.
    return _save_figures(directory, "roc", {name: plot_class_roc_curves(aligned, name) for name in classes})


def save_learning_curve_figures(directory: Path, configurations: Configurations) -> dict[str, str]:
    """Save the validation accuracy and loss by epoch, and return their data URLs by caption."""
    figure_by_caption = {
        title: plot_history_column(configurations, column, title) for column, title in _LEARNING_CURVE_TITLES.items()
    }
    return _save_figures(directory, "learning", figure_by_caption)
