"""Class balancing: undersampling, oversampling and per-sample weights."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from endec.data.exclusion import ExclusionReason, exclude_samples, select_included


def undersample_classes(samples: pd.DataFrame, is_candidate: pd.Series, seed: int) -> pd.DataFrame:
    """Exclude random candidates until every class has as many included candidates as the smallest one."""
    shuffled = select_included(samples[is_candidate]).sample(frac=1, random_state=seed)
    min_class_size = shuffled.label.value_counts().min()
    excess_indices = shuffled.index[shuffled.groupby("label").cumcount() >= min_class_size]
    return exclude_samples(samples, samples.index.isin(excess_indices), ExclusionReason.UNDERSAMPLED)


def oversample_classes(indices: np.ndarray, targets: np.ndarray, class_count: int, seed: int) -> np.ndarray:
    """Repeat the shuffled `indices` of each class in `targets` until it is as large as the largest class."""
    rng = np.random.default_rng(seed)
    indices_by_class = [rng.permutation(indices[targets == class_index]) for class_index in range(class_count)]
    max_class_size = max(len(class_indices) for class_indices in indices_by_class)
    return np.concatenate([np.resize(class_indices, max_class_size) for class_indices in indices_by_class])


def compute_group_weights(samples: pd.DataFrame, group_columns: Sequence[str] = ("group", "label")) -> pd.Series:
    """Weight the samples so that duplicates share one weight and a group of n unique images sums to sqrt(n).

    Many slices of one patient carry less information than as many different patients.
    """
    duplicate_counts = samples.groupby("duplicate_id").duplicate_id.transform("size")
    unique_image_counts = samples.groupby(list(group_columns)).duplicate_id.transform("nunique")
    return unique_image_counts**-0.5 / duplicate_counts


def compute_sampling_weights(samples: pd.DataFrame) -> np.ndarray:
    """Return each sample's expected draw count per epoch, so that every class is as large as the largest."""
    weights = compute_group_weights(samples)
    max_class_size = samples.groupby("label").duplicate_id.nunique().max()
    class_totals = weights.groupby(samples.label).transform("sum")
    return (max_class_size * weights / class_totals).to_numpy()
