"""Significance tests between configurations, treating both the test set and the seeds as random samples.

A configuration's score is the mean over its runs. The variance of a difference has two components, as in Obuchowski
and Rockette's model of readers and cases. The test set component comes from a cluster bootstrap that uses the same
resamples for every run. The seed component is the jackknife variance over a configuration's runs. Student's t
distribution then accounts for the small numbers of seeds and groups: with three seeds, bootstrapping the seeds too
would give false positives.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from endec.metrics.bootstrap import MIN_GROUP_COUNT, RESAMPLE_COUNT, bootstrap_group_totals

SIGNIFICANCE_LEVEL = 0.05
STATISTICAL_POWER = 0.8
ACCURACY = "accuracy"
MACRO_F1 = "macro F1"

# The indices of the second to last axis of a counts array.
_COUNT_TYPES = range(3)
_SUPPORT, _PREDICTED, _CORRECT = _COUNT_TYPES


@dataclass(frozen=True)
class _RunScores:
    """The metrics of one configuration's runs."""

    observed: np.ndarray  # (runs, metrics)
    resampled: np.ndarray  # (resamples, runs, metrics)


def _get_metric_names(classes: Sequence[str]) -> list[str]:
    """Return the names of the metrics in the order of `_compute_metrics`."""
    return [ACCURACY, MACRO_F1, *(f"recall of {name}" for name in classes)]


def _compute_metrics(counts: np.ndarray) -> np.ndarray:
    """Compute accuracy, macro F1 and each class's recall, (..., metrics), from `counts` of shape (..., 3, classes)."""
    support, predicted, correct = np.moveaxis(counts, -2, 0)
    support_or_nan = np.where(support > 0, support, np.nan)  # A resample may lack a class.
    accuracy = correct.sum(-1, keepdims=True) / support.sum(-1, keepdims=True)
    macro_f1 = np.nanmean(2 * correct / (support_or_nan + predicted), axis=-1, keepdims=True)
    recalls = correct / support_or_nan
    return np.concatenate([accuracy, macro_f1, recalls], axis=-1)


def _count_outcomes(
    true_labels: ArrayLike, predicted_labels: np.ndarray, groups: ArrayLike
) -> tuple[list[str], np.ndarray]:
    """Return the classes, and the counts of true, predicted and correct labels, of shape (groups, runs, 3, classes).

    A predicted label that is absent from `true_labels` counts as an error, and not as a further class.
    """
    targets, classes = pd.factorize(np.asarray(true_labels), sort=True)
    group_indices, unique_groups = pd.factorize(np.asarray(groups))
    counts = np.zeros((len(unique_groups), len(predicted_labels), len(_COUNT_TYPES), len(classes)))
    for run_index, run_labels in enumerate(predicted_labels):
        predictions = pd.Index(classes).get_indexer(pd.Index(run_labels))  # -1 for an unknown label
        run_counts = counts[:, run_index]
        np.add.at(run_counts[:, _SUPPORT], (group_indices, targets), 1)
        np.add.at(run_counts[:, _PREDICTED], (group_indices, predictions), predictions >= 0)
        np.add.at(run_counts[:, _CORRECT], (group_indices, targets), predictions == targets)
    return [str(name) for name in classes], counts


def compute_run_metrics(true_labels: ArrayLike, predicted_labels: np.ndarray) -> pd.DataFrame:
    """Compute one row of metrics for each run in `predicted_labels`, of shape (runs, images)."""
    single_group = np.zeros(predicted_labels.shape[1])
    classes, counts = _count_outcomes(true_labels, predicted_labels, single_group)
    return pd.DataFrame(_compute_metrics(counts[0]), columns=_get_metric_names(classes))


def apply_holm_correction(p_values: pd.Series) -> pd.Series:
    """Adjust `p_values` for multiple testing by Holm's method. Missing values do not count as tests."""
    sorted_p_values = p_values.dropna().sort_values()
    remaining_test_counts = np.arange(len(sorted_p_values), 0, -1)
    corrected_p_values = (sorted_p_values * remaining_test_counts).cummax().clip(upper=1)
    return corrected_p_values.reindex(p_values.index)


def _compute_group_sizes(counts: np.ndarray) -> np.ndarray:
    """Return how many images of each group contribute to each metric, of shape (groups, metrics)."""
    class_sizes = counts[:, 0, _SUPPORT]
    total_sizes = class_sizes.sum(1)
    return np.column_stack([total_sizes, total_sizes, class_sizes])


def _compute_group_degrees_of_freedom(group_sizes: np.ndarray) -> np.ndarray:
    """Return the test set's degrees of freedom for each metric, or NaN for fewer than `MIN_GROUP_COUNT` groups."""
    # Kish's effective sample size: groups of unequal size are equivalent to fewer groups of equal size.
    effective_group_count = group_sizes.sum(0) ** 2 / (group_sizes**2).sum(0)
    has_enough_groups = (group_sizes > 0).sum(0) >= MIN_GROUP_COUNT
    return np.where(has_enough_groups, (effective_group_count - 1).clip(1), np.nan)


def _estimate_standard_error(
    scores_a: _RunScores, scores_b: _RunScores, group_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the standard error of each metric's difference, and its Satterthwaite degrees of freedom."""
    group_degrees_of_freedom = _compute_group_degrees_of_freedom(group_sizes)
    resampled_differences = scores_a.resampled.mean(1) - scores_b.resampled.mean(1)
    test_set_variance = np.nanvar(resampled_differences, axis=0) * (1 + 1 / group_degrees_of_freedom)
    # Add the variance of one more disagreement, because agreement on a few images does not prove equality.
    test_set_variance += group_sizes.sum(0) ** -2.0

    seed_variance = np.zeros_like(test_set_variance)
    satterthwaite_denominator = test_set_variance**2 / group_degrees_of_freedom
    for scores in (scores_a, scores_b):
        run_count = len(scores.observed)
        if run_count == 1:
            continue
        between_run_variance = scores.observed.var(0, ddof=1) / run_count
        # Runs also differ on individual images, which the bootstrap of the groups has already counted.
        run_residuals = scores.resampled - scores.resampled.mean(1, keepdims=True)
        interaction_variance = np.nanvar(run_residuals, axis=0).mean(0) / (run_count - 1)
        seed_variance += between_run_variance - interaction_variance
        satterthwaite_denominator += between_run_variance**2 / (run_count - 1)

    variance = test_set_variance + seed_variance.clip(0)
    return variance**0.5, variance**2 / satterthwaite_denominator


def _apply_t_tests(table: pd.DataFrame) -> pd.DataFrame:
    """Replace the columns `standard_error` and `degrees_of_freedom` with the results of two-sided t-tests."""
    standard_error = table.standard_error
    t_distribution = stats.t(table.degrees_of_freedom.clip(lower=1))
    difference = table.score_a - table.score_b
    margin = standard_error * t_distribution.isf(SIGNIFICANCE_LEVEL / 2)
    p_values = pd.Series(2 * t_distribution.sf(difference.abs() / standard_error))
    corrected_p_values = apply_holm_correction(p_values)
    test_count = max(p_values.count(), 1)
    corrected_critical_value = t_distribution.isf(SIGNIFICANCE_LEVEL / 2 / test_count)
    return table.drop(columns=["standard_error", "degrees_of_freedom"]).assign(
        difference=difference,
        low=(difference - margin).clip(lower=-1),
        high=(difference + margin).clip(upper=1),
        p=p_values,
        p_corrected=corrected_p_values,
        supported=corrected_p_values < SIGNIFICANCE_LEVEL,
        detectable=standard_error * (corrected_critical_value + t_distribution.ppf(STATISTICAL_POWER)),
    )


def compute_pairwise_differences(
    true_labels: ArrayLike,
    predicted_labels: Mapping[str, np.ndarray],
    groups: ArrayLike,
    *,
    baseline: str | None = None,
    resample_count: int = RESAMPLE_COUNT,
) -> pd.DataFrame:
    """Test the difference in each metric between each pair of configurations.

    Args:
        true_labels: The label of each image.
        predicted_labels: For each configuration, its labels of shape (runs, images).
        groups: The group of each image. Groups are the units of resampling.
        baseline: A configuration with which each other one is compared, in place of all pairs.
        resample_count: The number of bootstrap resamples.

    Returns:
        The table of differences.csv, with one row for each pair and metric. `difference` is `score_a - score_b`, with
        its confidence interval from `low` to `high`. `supported` marks statistical significance, and `detectable` is
        the minimum detectable effect at `STATISTICAL_POWER`, both after the correction for multiple testing.
    """
    classes, counts = _count_outcomes(true_labels, np.concatenate(list(predicted_labels.values())), groups)
    observed_scores = _compute_metrics(counts.sum(0))
    resampled_scores = _compute_metrics(bootstrap_group_totals(counts, resample_count))
    group_sizes = _compute_group_sizes(counts)

    run_configurations = np.repeat(list(predicted_labels), [len(labels) for labels in predicted_labels.values()])
    scores = {}
    for name in predicted_labels:
        run_mask = run_configurations == name
        scores[name] = _RunScores(observed_scores[run_mask], resampled_scores[:, run_mask])

    if baseline is None:
        pairs = list(itertools.combinations(predicted_labels, 2))
    else:
        pairs = [(name, baseline) for name in predicted_labels if name != baseline]
    pair_tables = []
    for name_a, name_b in pairs:
        standard_error, degrees_of_freedom = _estimate_standard_error(scores[name_a], scores[name_b], group_sizes)
        columns = {
            "a": name_a,
            "b": name_b,
            "measure": _get_metric_names(classes),
            "score_a": scores[name_a].observed.mean(0),
            "score_b": scores[name_b].observed.mean(0),
            "standard_error": standard_error,
            "degrees_of_freedom": degrees_of_freedom,
        }
        pair_tables.append(pd.DataFrame(columns))
    return _apply_t_tests(pd.concat(pair_tables, ignore_index=True))
