"""The data pipeline: discover, decode, group, split and balance the samples that the `data.*` settings select."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from endec.config import DataConfig
from endec.data.balancing import undersample_classes
from endec.data.duplicates.groups import load_samples
from endec.data.duplicates.training_fingerprints import TrainingFingerprints
from endec.data.exclusion import ExclusionReason, exclude_samples, select_included
from endec.data.prepared_data import Fold, PreparedData
from endec.data.samples import is_redundant_copy
from endec.data.sources import find_samples
from endec.data.sources.mask_conflicts import check_mask_conflicts
from endec.data.split import HELD_OUT_SPLITS, split_by_file, split_by_group
from endec.data.stored_split import StoredSplit
from endec.errors import EndecError, InvalidValueError
from endec.labels import BINARY_CLASSES, NORMAL, SPLITS, sort_classes, to_binary_label

_SOURCE_OPTIONS = {"layout", "phantoms", "extra", "normals", "patient_pattern"}
_MIN_CLASS_COUNT = 2
_NO_TARGET = -1
_REUSED_ID_HINT = "If this data reuses the model's patient IDs for other people, set match_patient_ids=false."


def prepare_data(
    config: DataConfig,
    image_size: int,
    *,
    binary: bool = False,
    fold: Fold | None = None,
    pretraining_fingerprints: TrainingFingerprints | None = None,
    fine_tuning: bool = False,
    stored_split: StoredSplit | None = None,
    earlier_splits: Sequence[StoredSplit] = (),
) -> PreparedData:
    """Discover, decode, group, split and balance the samples.

    Args:
        config: The `data.*` settings.
        image_size: The height and width to which the images are resized.
        binary: Whether to collapse all tumor types to `tumor`.
        fold: The index of the test fold and the number of folds.
        pretraining_fingerprints: The images that the init or teacher model was trained or validated on. Matching
            samples are not tested.
        fine_tuning: Whether to keep those samples out of validation too.
        stored_split: The split that an interrupted run started with, which is used instead of a new one.
        earlier_splits: The splits of the preceding folds.
    """
    sample_set = find_samples(config.source, config.root, **config.model_dump(include=_SOURCE_OPTIONS))
    if stored_split:
        sample_set = stored_split.restore_skipped_samples(sample_set)
    else:
        check_mask_conflicts(sample_set.table)
    samples, image_cache = load_samples(sample_set.table, image_size, skip_unreadable=config.skip_unreadable)
    labels = _get_training_labels(samples, config.root, binary)
    if not config.keep_split:
        samples = samples.assign(split="")
    has_predefined_test_split = bool((samples.split == "test").any())

    if stored_split:
        samples, stored_samples = stored_split.apply(samples.assign(label=labels))
        classes = sort_classes(select_included(samples).label)
    else:
        fingerprints = pretraining_fingerprints or TrainingFingerprints()
        in_pretraining_set = fingerprints.match_samples(samples, image_cache) != ""
        already_tested = _find_tested_samples(samples, earlier_splits)
        if fine_tuning:
            is_contaminated = in_pretraining_set & (samples.split == "val")
            samples = exclude_samples(samples, is_contaminated, ExclusionReason.IN_PRETRAINING_SET)
        try:
            pinned_samples = in_pretraining_set if fine_tuning else None
            samples = _split_and_balance(samples, labels, config, fold, pinned_samples, already_tested)
        except EndecError as error:
            # The messages may name the cause, such as patient IDs that were parsed from file names.
            messages = [str(error), *sample_set.messages]
            if fingerprints.can_match_patient_ids and in_pretraining_set.any():
                messages.append(_REUSED_ID_HINT)
            raise InvalidValueError("\n".join(messages)) from error
        if not config.copies:
            samples = _exclude_augmented_copies(samples)
        protected_splits = HELD_OUT_SPLITS if fine_tuning else ("test",)
        samples = _exclude_pretraining_samples(samples, in_pretraining_set, protected_splits)
        stored_samples = samples
        classes = sort_classes(labels[sample_set.table.exclusion_reason == ""])

    _check_splits(select_included(samples), classes)
    index_by_class = {name: index for index, name in enumerate(classes)}
    return PreparedData(
        config=config,
        samples=samples,
        image_cache=image_cache,
        classes=classes,
        targets=labels.map(index_by_class).fillna(_NO_TARGET).to_numpy(np.int64),
        has_predefined_test_split=has_predefined_test_split,
        stored_samples=stored_samples,
        messages=[*sample_set.messages, *image_cache.summarize_messages(samples)],
    )


def _get_training_labels(samples: pd.DataFrame, root: str | None, binary: bool) -> pd.Series:
    """Return the label to train each sample with. `binary` collapses the tumor types."""
    classes = sorted(set(select_included(samples).label))
    if len(classes) < _MIN_CLASS_COUNT:
        raise InvalidValueError(f"Training requires at least two classes, but {root} has {classes or 'none'}.")
    if not binary or len(classes) == len(BINARY_CLASSES):
        return samples.label
    if NORMAL not in classes:
        raise InvalidValueError(
            f"A binary model requires the class `normal`, but the classes are {', '.join(classes)}."
        )
    return samples.label.map(to_binary_label)


def _find_tested_samples(samples: pd.DataFrame, earlier_splits: Sequence[StoredSplit]) -> pd.Series | None:
    """Return whether any of `earlier_splits` tested each sample, or None if there are no earlier splits."""
    if not earlier_splits:
        return None
    return pd.concat([split.is_tested(samples) for split in earlier_splits], axis=1).any(axis=1)


def _split_and_balance(
    samples: pd.DataFrame,
    labels: pd.Series,
    config: DataConfig,
    fold: Fold | None,
    in_pretraining_set: pd.Series | None,
    already_tested: pd.Series | None,
) -> pd.DataFrame:
    """Split `samples` by `config.split`, undersample them if configured, and set their label to `labels`."""
    if fold and samples.split.isin(HELD_OUT_SPLITS).any():
        raise InvalidValueError(
            "The dataset has a predefined split. Set data.keep_split=false to cross-validate on all of its images."
        )
    split_samples = partial(
        split_by_file if config.split == "file" else split_by_group,
        val=config.val,
        test=config.test,
        seed=config.split_seed,
        fold=fold,
        in_pretraining_set=in_pretraining_set,
        already_tested=already_tested,
    )
    should_undersample = config.balance == "undersample"

    # The paper balances the entire dataset and then splits it. A split by group balances only its training split.
    if should_undersample and config.split == "file":
        is_candidate = samples.split.isin(["", "train"])
        balanced_samples = undersample_classes(samples.assign(label=labels), is_candidate, config.split_seed)
        samples = balanced_samples.assign(label=samples.label)
    # Stratifying by the original labels gives binary and four-class models the same test split.
    samples = split_samples(samples).assign(label=labels)
    if should_undersample and config.split != "file":
        samples = undersample_classes(samples, samples.split == "train", config.split_seed)
    return samples


def _exclude_augmented_copies(samples: pd.DataFrame) -> pd.DataFrame:
    """Exclude the augmented copies in the training split whose originals are also in it."""
    training_samples = select_included(samples[samples.split == "train"])
    redundant_indices = training_samples.index[is_redundant_copy(training_samples)]
    return exclude_samples(samples, samples.index.isin(redundant_indices), ExclusionReason.AUGMENTED_COPY)


def _exclude_pretraining_samples(
    samples: pd.DataFrame, in_pretraining_set: pd.Series, splits: Sequence[str]
) -> pd.DataFrame:
    """Exclude the samples `in_pretraining_set` from `splits`, and raise `EndecError` if a split becomes empty."""
    is_contaminated = in_pretraining_set & samples.split.isin(splits)
    samples = exclude_samples(samples, is_contaminated, ExclusionReason.IN_PRETRAINING_SET)
    if in_pretraining_set.any() and not set(splits) <= set(select_included(samples).split):
        raise InvalidValueError(
            f"The init or teacher model was trained or validated on {in_pretraining_set.sum():,} of these "
            f"{len(samples):,} images, or on their scans or patients. Too few remain for validation and testing. "
            f"Add images that are new to the model. {_REUSED_ID_HINT}"
        )
    return samples


def _check_splits(included_samples: pd.DataFrame, classes: list[str]) -> None:
    """Raise `EndecError` if a class is missing from the training split or if a split is empty."""
    training_classes = sorted(set(included_samples.label[included_samples.split == "train"]))
    missing_classes = sorted(set(classes) - set(training_classes))
    if missing_classes:
        raise InvalidValueError(
            f"Class {missing_classes[0]!r} has no image in the training split. Check its spelling; "
            f"the training classes are {', '.join(training_classes)}."
        )
    for split in SPLITS:
        if not (included_samples.split == split).any():
            raise InvalidValueError(f"Too few groups: no image remains for the {split} split.")
