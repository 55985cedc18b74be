"""Assigning grouped samples to the training, validation and test splits."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from endec.data.duplicates.groups import get_grouping_messages, has_label_conflict
from endec.data.exclusion import ExclusionReason, exclude_samples, select_included
from endec.errors import InvalidValueError
from endec.labels import SPLITS
from endec.runtime.text import format_count

HELD_OUT_SPLITS = ("val", "test")


def split_by_group(
    samples: pd.DataFrame,
    *,
    val: float = 0.1,
    test: float = 0.2,
    seed: int = 0,
    fold: tuple[int, int] | None = None,
    in_pretraining_set: pd.Series | None = None,
    already_tested: pd.Series | None = None,
) -> pd.DataFrame:
    """Split `samples` so that no group is in two splits.

    A predefined validation or test split is kept, and the samples that would leak into it are excluded.

    Args:
        samples: The grouped samples.
        val: The fraction of the unique images to validate on.
        test: The fraction of the unique images to test on.
        seed: The seed of the assignment.
        fold: The index of the test fold and the number of folds. The fold replaces `test`.
        in_pretraining_set: True for the samples that the model to be fine-tuned was trained or validated on. They are
            not assigned to validation or test.
        already_tested: True for the samples that earlier folds tested.
    """
    is_predefined = samples.split.isin(HELD_OUT_SPLITS)
    is_conflicting = has_label_conflict(samples) & (samples.split != "test")
    samples = exclude_samples(samples, is_conflicting, ExclusionReason.LABEL_CONFLICT)
    samples = _exclude_leaking_samples(samples)

    units = samples
    samples = _assign_test_fold(samples, units, fold, seed, already_tested)
    samples = _assign_remaining_splits(samples, units, _get_split_fractions(val, test), seed, in_pretraining_set)

    held_out_samples = samples[samples.split.isin(HELD_OUT_SPLITS) & ~is_predefined]
    is_duplicate = samples.index.isin(find_duplicate_rows(held_out_samples))
    return exclude_samples(samples, is_duplicate, ExclusionReason.DUPLICATE)


def split_by_file(
    samples: pd.DataFrame,
    *,
    val: float,
    test: float,
    seed: int = 0,
    fold: tuple[int, int] | None = None,
    in_pretraining_set: pd.Series | None = None,
    already_tested: pd.Series | None = None,
) -> pd.DataFrame:
    """Split `samples` by the papers' protocol, in which duplicates of a test image leak into training.

    The arguments are those of `split_by_group`.
    """
    units = samples.assign(group=samples.index, duplicate_id=samples.index)
    samples = _assign_test_fold(samples, units, fold, seed, already_tested)
    return _assign_remaining_splits(samples, units, _get_split_fractions(val, test), seed, in_pretraining_set)


def split_groups_stratified(
    samples: pd.DataFrame, fractions: Sequence[float], seed: int, *, pinned_groups: Collection[int] = ()
) -> pd.Series:
    """Assign each group to a partition so that every class's unique images are divided by `fractions`.

    Returns each sample's partition index. `pinned_groups` are assigned to partition 0. scikit-learn's
    StratifiedGroupKFold is not used: its partitions have equal sizes, and one of them may lack a class.
    """
    unique_images = samples.drop_duplicates(["duplicate_id", "label"])
    count_table = unique_images.groupby(["group", "label"]).size().unstack(fill_value=0)
    _check_group_counts(samples, count_table, len(fractions))

    group_counts = count_table.to_numpy()  # (groups, classes)
    target_counts = np.outer(fractions, group_counts.sum(axis=0))  # (partitions, classes)
    assigned_counts = np.zeros_like(target_counts)
    partitions = np.zeros(len(group_counts), int)
    is_pinned = count_table.index.isin(pinned_groups)
    assigned_counts[0] = group_counts[is_pinned].sum(axis=0)

    # Groups of one image are assigned last, where they correct the imbalance that the larger groups leave.
    order = np.random.default_rng(seed).permutation(np.flatnonzero(~is_pinned))
    is_singleton = group_counts[order].sum(axis=1) == 1
    for group_index in order[np.argsort(is_singleton, kind="stable")]:
        class_counts = group_counts[group_index]
        fill_ratios = ((assigned_counts + class_counts / 2) / target_counts) @ class_counts
        missing_class_counts = (assigned_counts[:, class_counts > 0] == 0).sum(axis=1)
        partition = np.lexsort((fill_ratios, -missing_class_counts))[0]
        partitions[group_index] = partition
        assigned_counts[partition] += class_counts
    return samples.group.map(pd.Series(partitions, count_table.index))


def find_duplicate_rows(samples: pd.DataFrame) -> pd.Index:
    """Return the index of all but one included sample per `duplicate_id`. An original outranks augmented copies."""
    included_samples = select_included(samples).sort_values("is_augmented_copy", kind="stable")
    return included_samples.index[included_samples.duplicated("duplicate_id")]


def _append_grouping_messages(message: str, samples: pd.DataFrame) -> str:
    """Append the grouping messages of `samples`, which may explain the error, to `message`."""
    return " ".join([message, *get_grouping_messages(samples)])


def _check_group_counts(samples: pd.DataFrame, count_table: pd.DataFrame, partition_count: int) -> None:
    """Raise `InvalidValueError` if a class in `count_table`, of groups by classes, has fewer groups than partitions."""
    for label, group_count in (count_table > 0).sum().items():
        if group_count < partition_count:
            message = (
                f"Too few groups: class {label!r} has {format_count(group_count, 'independent group')}, but "
                f"{partition_count} partitions require at least {partition_count}. Duplicates of an image, and the "
                "slices of a scan or patient, form one group; `python -m endec.audit` shows the groups."
            )
            raise InvalidValueError(_append_grouping_messages(message, samples))


def _get_split_fractions(val: float, test: float) -> dict[str, float]:
    """Validate `val` and `test`, and return the fraction of each split."""
    if not (val > 0 and test > 0 and val + test < 1):
        raise InvalidValueError(
            f"data.val and data.test must be greater than 0 and sum to less than 1, got {val} and {test}."
        )
    return {"train": 1 - val - test, "val": val, "test": test}


def _exclude_leaking_samples(samples: pd.DataFrame) -> pd.DataFrame:
    """Exclude the samples that share a group with a predefined test or validation split."""
    leaking_splits_by_split = {"test": ["", "train", "val"], "val": ["", "train"]}
    for held_out_split, leaking_splits in leaking_splits_by_split.items():
        held_out_groups = select_included(samples[samples.split == held_out_split]).group
        is_leaking = samples.split.isin(leaking_splits) & samples.group.isin(held_out_groups)
        samples = exclude_samples(samples, is_leaking, ExclusionReason.SPLIT_LEAKAGE)

    # Without a predefined validation split, the remaining groups must fill both training and validation.
    has_validation_split = (select_included(samples).split == "val").any()
    min_group_count = 1 if has_validation_split else 2
    candidates = samples[~samples.split.isin(HELD_OUT_SPLITS)]
    leaking_labels = candidates.label[candidates.exclusion_reason == ExclusionReason.SPLIT_LEAKAGE]
    for label, leaking_count in leaking_labels.value_counts().items():
        if select_included(candidates[candidates.label == label]).group.nunique() < min_group_count:
            message = (
                f"The predefined split leaks: {leaking_count:,} training images of class {label!r} share a scan or "
                "patient with the test or validation split, and too few remain without them. Set "
                "data.keep_split=false to split all images again by patient."
            )
            raise InvalidValueError(_append_grouping_messages(message, samples))
    return samples


def _assign_test_fold(
    samples: pd.DataFrame,
    units: pd.DataFrame,
    fold: tuple[int, int] | None,
    seed: int,
    already_tested: pd.Series | None,
) -> pd.DataFrame:
    """Assign `fold`, if any, to the test split. `units` holds the `group` and `duplicate_id` to split by."""
    if fold is None:
        return samples
    fold_index, fold_count = fold
    included_units = units.loc[select_included(samples).index]
    partitions = split_groups_stratified(included_units, [1 / fold_count] * fold_count, seed).reindex(samples.index)
    is_test = partitions == fold_index
    if already_tested is not None:
        # This has no effect unless a release with different groups split the earlier folds. In that case the images
        # that they missed are distributed over the remaining folds, and those that they tested are not tested again.
        is_tested = units.duplicate_id.isin(units.duplicate_id[already_tested])
        is_untested = (partitions < fold_index) & ~is_tested
        is_reassigned = is_untested & (units.group % (fold_count - fold_index) == 0)
        is_test = units.group.isin(units.group[(is_test & ~is_tested) | is_reassigned])
        samples = exclude_samples(samples, is_test & is_tested, ExclusionReason.TESTED_IN_EARLIER_FOLD)
    return samples.assign(split=np.where(is_test, "test", ""))


def _assign_remaining_splits(
    samples: pd.DataFrame,
    units: pd.DataFrame,
    fractions: dict[str, float],
    seed: int,
    in_pretraining_set: pd.Series | None,
) -> pd.DataFrame:
    """Divide the samples that are not held out, by the groups in `units`, among training and the empty splits."""
    filled_splits = set(select_included(samples).split) - {"train"}
    remaining_splits = [split for split in SPLITS if split not in filled_splits]
    candidates = select_included(samples[~samples.split.isin(HELD_OUT_SPLITS)])
    if candidates.empty:
        raise InvalidValueError(
            "No image remains for training: every image is in the test or validation split, or shares a scan or "
            "patient with one of them."
        )
    partitions = split_groups_stratified(
        units.loc[candidates.index],
        [fractions[split] for split in remaining_splits],
        seed,
        pinned_groups=() if in_pretraining_set is None else units.group[in_pretraining_set],
    )
    assigned_splits = partitions.map(dict(enumerate(remaining_splits)))
    return samples.assign(split=assigned_splits.reindex(samples.index).fillna(samples.split))
