"""The conclusion of a comparison, and the warnings that qualify it."""

from collections import defaultdict

from endec.evaluation.comparison.comparison_schema import ComparisonSummary, PairwiseDifference
from endec.evaluation.comparison.configurations import Configurations
from endec.metrics.bootstrap import MIN_GROUP_COUNT
from endec.metrics.significance import ACCURACY, STATISTICAL_POWER
from endec.runtime.text import format_count

_MAX_LISTED_RESULTS = 3  # The number of pairs in the conclusion, and of metrics for each pair.
_MAX_REPORTED_EFFECT = 0.5


def _join_phrases(phrases: list[str]) -> str:
    """Join `phrases` as in "a, b and c"."""
    if len(phrases) == 1:
        return phrases[0]
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}"


def _format_detectable_effect(differences: list[PairwiseDifference]) -> str:
    """Describe the minimum detectable difference in accuracy, as a range over the pairs of configurations."""
    effects = [
        difference.min_detectable_effect
        for difference in differences
        if difference.metric == ACCURACY and difference.min_detectable_effect is not None
    ]
    subject = f"At {STATISTICAL_POWER:.0%} power, the minimum detectable difference in accuracy"
    if max(effects) > _MAX_REPORTED_EFFECT:
        return (
            f"{subject} exceeds {100 * _MAX_REPORTED_EFFECT:.0f} points, because there are too few groups or the "
            "seeds vary too much."
        )
    min_points = f"{100 * min(effects):.1f}"
    max_points = f"{100 * max(effects):.1f}"
    points = min_points if min_points == max_points else f"{min_points} to {max_points}"
    return f"{subject} is about {points} points."


def _format_advantage(better_name: str, worse_name: str, differences: list[PairwiseDifference]) -> str:
    """Describe the metrics in which one configuration is significantly better than another."""
    metrics = [difference.metric for difference in differences]
    metrics[0] += f" (by {100 * abs(differences[0].difference):.1f} points)"
    if len(metrics) > _MAX_LISTED_RESULTS:
        listed_metrics = metrics[: _MAX_LISTED_RESULTS - 1]
        metrics = [*listed_metrics, format_count(len(metrics) - len(listed_metrics), "more metric")]
    return f"{better_name} outperforms {worse_name} in {_join_phrases(metrics)}"


def format_conclusion(differences: list[PairwiseDifference]) -> str:
    """State which `differences` are statistically significant, and the minimum detectable effect."""
    differences_by_ranking = defaultdict(list)
    for difference in differences:
        if not difference.is_significant:
            continue
        if difference.difference > 0:
            differences_by_ranking[difference.name_a, difference.name_b].append(difference)
        else:
            differences_by_ranking[difference.name_b, difference.name_a].append(difference)

    detectable_effect = _format_detectable_effect(differences)
    if not differences_by_ranking:
        return f"No difference between these configurations is statistically significant. {detectable_effect}"
    claims = [_format_advantage(*names, pair_differences) for names, pair_differences in differences_by_ranking.items()]
    if len(claims) > _MAX_LISTED_RESULTS:
        listed_claims = claims[: _MAX_LISTED_RESULTS - 1]
        claims = [*listed_claims, f"the table marks {len(claims) - len(listed_claims)} more such results"]
    return f"Statistically significant: {'; '.join(claims)}. {detectable_effect}"


def format_next_step(summary: ComparisonSummary) -> str:
    """State how to strengthen or to report the comparison."""
    if any(configuration.run_count == 1 for configuration in summary.configurations):
        return "Train each configuration with several seeds, as in -m seed=1,2,3, and compare them again."
    if not any(difference.is_significant for difference in summary.differences):
        return "To detect a smaller difference, test on more patients, as with folds=5, or add seeds."
    return "Report the differences with their confidence intervals, which differences.tex and differences.md tabulate."


def format_method(image_count: int, group_count: int, differences: list[PairwiseDifference]) -> str:
    """State the size of the test set and the number of tests."""
    test_count = sum(difference.p_value is not None for difference in differences)
    return (
        f"Compared on {format_count(image_count, 'image')} in {format_count(group_count, 'group')}, with p-values "
        f"corrected for {format_count(test_count, 'comparison')}. A difference that is not significant may still be "
        "real, if it is below the minimum detectable effect."
    )


def collect_warnings(configurations: Configurations, differences: list[PairwiseDifference]) -> list[str]:
    """List the conditions that limit what the comparison shows."""

    def format_names(names: list[str]) -> str:
        """Join `names`, unless they are those of all configurations."""
        return "each configuration" if len(names) == len(configurations) else _join_phrases(names)

    warnings = []
    if any(run.is_synthetic for runs in configurations.values() for run in runs):
        warnings.append("The images are synthetic phantoms, so the result does not apply to real scans.")

    single_run_names = [name for name, runs in configurations.items() if len(runs) == 1]
    if single_run_names:
        warnings.append(
            f"There is one run of {format_names(single_run_names)}, so the result holds for the models as trained. "
            "Another seed may give a different result."
        )

    leaking_names = [name for name, runs in configurations.items() if any(run.has_leakage for run in runs)]
    if leaking_names:
        warnings.append(
            f"For {format_names(leaking_names)}, some test images share a scan or patient with the training set, "
            "which inflates the metrics."
        )

    external_names = [name for name, runs in configurations.items() if runs[0].is_external]
    if external_names:
        warnings.append(
            f"It is unknown whether the training set of {_join_phrases(external_names)} overlaps these images."
        )

    untested_metrics = list(
        dict.fromkeys(difference.metric for difference in differences if difference.p_value is None)
    )
    if untested_metrics:
        warnings.append(
            f"These metrics have fewer than {MIN_GROUP_COUNT} groups of images and were not tested: "
            f"{_join_phrases(untested_metrics)}."
        )
    return warnings
