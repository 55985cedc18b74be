"""The reasons for excluding a sample, and the operations on the `exclusion_reason` column."""

from enum import StrEnum, auto

import numpy as np
import pandas as pd


class ExclusionReason(StrEnum):
    """A value of the `exclusion_reason` column, which is "" for an included sample."""

    # Set by the sources.
    NO_CLASS_DIRECTORY = auto()
    MISSING_LABEL = auto()
    UNMATCHED_MASK = auto()
    EMPTY_MASK = auto()
    NORMAL_WITH_MASK = auto()
    BACKGROUND_SLICE = auto()
    TUMOR_BOUNDARY = auto()
    # Set by decoding.
    UNREADABLE = auto()  # The `error_message` column holds the cause.
    BLANK = auto()
    # Set by splitting and balancing.
    LABEL_CONFLICT = auto()
    SPLIT_LEAKAGE = auto()
    DUPLICATE = auto()
    TESTED_IN_EARLIER_FOLD = auto()
    IN_PRETRAINING_SET = auto()
    AUGMENTED_COPY = auto()
    UNDERSAMPLED = auto()
    # Set when a run is resumed.
    ADDED_AFTER_START = auto()
    UNRECOGNIZED = auto()  # The `error_message` column holds the text that left_out.csv stored.
    # Set by evaluation and by the export.
    IN_TRAINING_SET = auto()
    EVALUATED_DUPLICATE = auto()
    EXPORTED_DUPLICATE = auto()

    @property
    def description(self) -> str:
        """The phrase that explains this reason in messages and reports."""
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    ExclusionReason.NO_CLASS_DIRECTORY: "not in a class directory",
    ExclusionReason.MISSING_LABEL: "missing label",
    ExclusionReason.UNMATCHED_MASK: "mask that is not the tumor mask of any input",
    ExclusionReason.EMPTY_MASK: "labeled as a tumor, but the mask is empty",
    ExclusionReason.NORMAL_WITH_MASK: "labeled normal, but the mask marks a tumor",
    ExclusionReason.BACKGROUND_SLICE: "volume slice with little or no foreground",
    ExclusionReason.TUMOR_BOUNDARY: "slice at a tumor boundary, which is neither clearly tumor nor clearly normal",
    ExclusionReason.UNREADABLE: "unreadable",
    ExclusionReason.BLANK: "blank image",
    ExclusionReason.LABEL_CONFLICT: "a duplicate of the image has a different label",
    ExclusionReason.SPLIT_LEAKAGE: "shares a scan or patient with the predefined test or validation split",
    ExclusionReason.DUPLICATE: "duplicate of a validation or test image",
    ExclusionReason.TESTED_IN_EARLIER_FOLD: "tested in an earlier fold, while this fold tests its scan or patient",
    ExclusionReason.IN_PRETRAINING_SET: "the init or teacher model was trained or validated on this scan or patient",
    ExclusionReason.AUGMENTED_COPY: "augmented copy that is distributed with Crystal Clean",
    ExclusionReason.UNDERSAMPLED: "undersampled to balance the classes",
    ExclusionReason.ADDED_AFTER_START: "added to the dataset after the run started",
    ExclusionReason.UNRECOGNIZED: "excluded when the run started (see left_out.csv)",
    ExclusionReason.IN_TRAINING_SET: "the model was trained or validated on this scan or patient",
    ExclusionReason.EVALUATED_DUPLICATE: "duplicate of an evaluated image",
    ExclusionReason.EXPORTED_DUPLICATE: "duplicate of an exported image",
}

# The values of the `reason` column of left_out.csv. Resumed runs parse them, so they must not change.
_STORED_TEXTS: dict[str, str] = {
    ExclusionReason.NO_CLASS_DIRECTORY: "not in a class folder",
    ExclusionReason.MISSING_LABEL: "it has no label",
    ExclusionReason.UNMATCHED_MASK: "a mask, but not the tumour mask of any scan here",
    ExclusionReason.EMPTY_MASK: "it is labelled as a tumour, but its mask is empty",
    ExclusionReason.NORMAL_WITH_MASK: "it is labelled normal, but its mask marks a tumour",
    ExclusionReason.BACKGROUND_SLICE: "a slice of a volume that shows little or nothing of the head",
    ExclusionReason.TUMOR_BOUNDARY: (
        "a slice at the edge of a tumour, too slight to count as tumour and too close to count as normal"
    ),
    ExclusionReason.BLANK: "blank, with nothing to classify",
    ExclusionReason.LABEL_CONFLICT: "the same picture has another label too",
    ExclusionReason.SPLIT_LEAKAGE: "shares a scan or patient with the given test or validation set",
    ExclusionReason.DUPLICATE: "a copy of a picture that is already in validation or test",
    ExclusionReason.TESTED_IN_EARLIER_FOLD: (
        "an earlier fold tested this picture, and this fold tests its scan or patient"
    ),
    ExclusionReason.IN_PRETRAINING_SET: "a validation or test image whose scan or patient init or teacher has seen",
    ExclusionReason.AUGMENTED_COPY: "one of Crystal Clean's own augmented copies",
    ExclusionReason.UNDERSAMPLED: "undersampled to balance the classes",
    ExclusionReason.ADDED_AFTER_START: "not part of the data when the run began",
    ExclusionReason.IN_TRAINING_SET: "the model has seen this scan or patient",
    ExclusionReason.EVALUATED_DUPLICATE: "a copy of a picture that is scored already",
    ExclusionReason.EXPORTED_DUPLICATE: "a copy of a picture that is exported",
}
_STORED_UNREADABLE_PREFIX = "unreadable: "
_REASON_BY_STORED_TEXT = {text: str(reason) for reason, text in _STORED_TEXTS.items()}


def select_included(samples: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `samples` that are not excluded."""
    return samples[samples.exclusion_reason == ""]


def exclude_samples(samples: pd.DataFrame, condition: pd.Series | np.ndarray, reason: ExclusionReason) -> pd.DataFrame:
    """Return `samples` with `reason` set where `condition` is true. Excluded samples keep their first reason."""
    is_newly_excluded = condition & (samples.exclusion_reason == "")
    return samples.assign(exclusion_reason=samples.exclusion_reason.mask(is_newly_excluded, str(reason)))


def count_exclusions(samples: pd.DataFrame) -> dict[ExclusionReason, int]:
    """Count the excluded samples by reason, the most frequent reason first."""
    counts = samples.exclusion_reason[samples.exclusion_reason != ""].value_counts()
    return {ExclusionReason(str(reason)): int(count) for reason, count in counts.items()}


def _format_stored_reason(reason: str, error_message: str) -> str:
    """Return the text that left_out.csv stores for one sample, or "" if `reason` is empty."""
    if reason == ExclusionReason.UNREADABLE:
        return _STORED_UNREADABLE_PREFIX + error_message
    if reason == ExclusionReason.UNRECOGNIZED:
        return error_message
    return _STORED_TEXTS[reason] if reason else ""


def format_stored_reasons(samples: pd.DataFrame) -> pd.Series:
    """Return the text that left_out.csv stores for each sample, which is "" for an included one."""
    texts = map(_format_stored_reason, samples.exclusion_reason.tolist(), samples.error_message.tolist(), strict=True)
    return pd.Series(list(texts), index=samples.index, dtype="str")


def _parse_stored_reason(text: str) -> tuple[str, str]:
    """Return the exclusion reason and the error message that `text` encodes."""
    if not text:
        return "", ""
    if text in _REASON_BY_STORED_TEXT:
        return _REASON_BY_STORED_TEXT[text], ""
    if text.startswith(_STORED_UNREADABLE_PREFIX):
        return str(ExclusionReason.UNREADABLE), text.removeprefix(_STORED_UNREADABLE_PREFIX)
    return str(ExclusionReason.UNRECOGNIZED), text


def parse_stored_reasons(texts: pd.Series) -> pd.DataFrame:
    """Invert `format_stored_reasons`, and return the columns `exclusion_reason` and `error_message`."""
    rows = [_parse_stored_reason(text) for text in texts.tolist()]
    return pd.DataFrame(rows, index=texts.index, columns=["exclusion_reason", "error_message"], dtype="str")


def build_exclusion_table(samples: pd.DataFrame) -> pd.DataFrame:
    """Build the contents of left_out.csv: the `path`, `slice`, `label` and `reason` of each excluded sample."""
    excluded_samples = samples[samples.exclusion_reason != ""]
    return excluded_samples[["path", "slice", "label"]].assign(reason=format_stored_reasons(excluded_samples))
