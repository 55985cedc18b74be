"""The cluster bootstrap. It resamples whole groups, as duplicates and one patient's slices are not independent."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

RESAMPLE_COUNT = 2000
MIN_GROUP_COUNT = 5  # Resampling fewer groups does not generalize to other scans or patients.

_SEED = 0
_TAIL_PROBABILITY = 0.025  # On each side of a 95% confidence interval.
_RESAMPLES_PER_BATCH = 200  # Limits the memory for the draws of large test sets.


def _iter_draw_counts(group_count: int, resample_count: int) -> Iterator[np.ndarray]:
    """Yield how often each resample contains each group, in batches of shape (resamples, groups)."""
    rng = np.random.RandomState(_SEED)  # The generator and draws of `scipy.stats.bootstrap(random_state=0)`.
    for start in range(0, resample_count, _RESAMPLES_PER_BATCH):
        batch_size = min(_RESAMPLES_PER_BATCH, resample_count - start)
        group_indices = rng.randint(group_count, size=(batch_size, group_count), dtype=np.int64)
        yield np.array([np.bincount(indices, minlength=group_count) for indices in group_indices])


def bootstrap_group_totals(
    group_values: np.ndarray, resample_count: int = RESAMPLE_COUNT, *, merge_equal_groups: bool = False
) -> np.ndarray:
    """Resample the groups with replacement, and sum their values in each resample.

    Args:
        group_values: The additive statistics of each group, of shape (groups, ...).
        resample_count: The number of resamples.
        merge_equal_groups: Treat groups with equal values as interchangeable, so that a resample is one multinomial
            draw over the unique values. The distribution is the same, but the draws do not depend on the order of the
            groups, and are faster if few values are unique.

    Returns:
        The totals, of shape (resample_count, ...).
    """
    group_count = len(group_values)
    flat_values = group_values.reshape(group_count, -1)
    if merge_equal_groups:
        unique_values, frequencies = np.unique(flat_values, axis=0, return_counts=True)
        draw_counts = np.random.default_rng(_SEED).multinomial(group_count, frequencies / group_count, resample_count)
        totals = np.column_stack([draw_counts @ column for column in np.ascontiguousarray(unique_values.T)])
    else:
        sparse_values = sparse.csr_array(flat_values)
        totals = np.concatenate([counts @ sparse_values for counts in _iter_draw_counts(group_count, resample_count)])
    return totals.reshape(resample_count, *group_values.shape[1:])


def bootstrap_confidence_interval(values: pd.Series, groups: pd.Series) -> list[float] | None:
    """Return the 95% confidence interval of the mean of `values` in [0, 1], or None below `MIN_GROUP_COUNT` groups."""
    group_count = groups.nunique()
    if group_count < MIN_GROUP_COUNT:
        return None
    group_values = values.groupby(groups).agg(["sum", "size"]).to_numpy(float)
    value_totals, sample_counts = bootstrap_group_totals(group_values, merge_equal_groups=True).T
    lower, upper = np.quantile(value_totals / sample_counts, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY]).tolist()
    if lower < upper:
        return [lower, upper]
    # The resamples have no variance if all groups have the same mean. Use the Clopper-Pearson bound on the fraction of
    # groups with that mean, and allow the others any value.
    min_equal_fraction = _TAIL_PROBABILITY ** (1 / group_count)
    return [lower * min_equal_fraction, upper * min_equal_fraction + 1 - min_equal_fraction]
