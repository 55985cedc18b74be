"""The samples table, with one row per slice. Later stages add columns and never change a column's type.

A source provides these columns:

    path               str     the file, or `archive.zip/inner/name`
    slice              Int64   the zero-based slice index in a volume; missing for a 2D image
    label              str     the class
    mask               str     the file whose nonzero pixels mark the tumor, or ""; access it as `samples["mask"]`
    dataset            str     the name of the dataset that contains the sample
    source_group       str     the user's identifier for samples that must be in the same split, or ""
    source_patient     str     the user's identifier for the patient, or ""
    patient_key        str     the normalized patient ID, which is comparable across datasets, or ""
    collection_key     str     the normalized ID of a public collection, such as TCGA, in the file name, or ""
    split              str     train, val, test, or "" before the split is assigned
    exclusion_reason   str     the value of an `ExclusionReason`, or "" if the sample is included
    error_message      str     the cause, if the reason is UNREADABLE, or ""

Grouping adds these. Their identifiers are generated, so that no identifier of the user's reaches an output:

    duplicate_id       int     equal for all duplicates of one image
    group              int     equal for all samples that must be in the same split
    patient            string  `endec-1`, `endec-2` and so on, one per person; missing if the patient is unknown
    figshare_slice     Int64   the number of the Figshare slice that the pixels match, if any
    has_shared_id      bool    whether the DICOM PatientID is on so many files that an anonymizer may have set it
    is_augmented_copy  bool    whether the file is one of the augmented copies distributed with Crystal Clean
    digest             str     a hash of the pixels
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from endec.io.input_names import format_slice_name
from endec.labels import map_labels_to_classes

_SOURCE_COLUMN_DEFAULTS: dict[str, Any] = {
    "path": "",
    "slice": None,
    "label": "",
    "mask": "",
    "dataset": "",
    "source_group": "",
    "source_patient": "",
    "patient_key": "",
    "collection_key": "",
    "split": "",
    "exclusion_reason": "",
    "error_message": "",
}


@dataclass(frozen=True, eq=False)
class SampleSet:
    """A samples table, with the messages that tell the user how a source built it.

    A message reports, for example, that masks were paired or that a column was ignored. Empty and repeated messages
    are dropped.
    """

    table: pd.DataFrame
    messages: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Drop the empty and repeated messages."""
        unique_messages = dict.fromkeys(message for message in self.messages if message)
        object.__setattr__(self, "messages", tuple(unique_messages))

    @classmethod
    def concatenate(cls, sample_sets: Sequence[SampleSet]) -> Self:
        """Concatenate the tables and the messages of `sample_sets`, with one spelling per class."""
        table = concatenate_sample_tables([sample_set.table for sample_set in sample_sets])
        messages = tuple(message for sample_set in sample_sets for message in sample_set.messages)
        return cls(table, messages)

    def with_messages(self, *messages: str) -> Self:
        """Return a copy with `messages` appended."""
        return replace(self, messages=(*self.messages, *messages))

    def with_table(self, table: pd.DataFrame) -> Self:
        """Return a copy with `table` and the same messages."""
        return replace(self, table=table)


def _normalize_labels(samples: pd.DataFrame) -> pd.DataFrame:
    """Replace all spellings of a class in the `label` column by one name."""
    class_by_label = map_labels_to_classes(samples.label.unique())
    return samples.assign(label=samples.label.map(class_by_label))


def build_sample_table(rows: Iterable[Mapping[Any, Any]]) -> pd.DataFrame:
    """Build a samples table from `rows`, with defaults for the source columns that a row omits."""
    records = [_SOURCE_COLUMN_DEFAULTS | dict(row) for row in rows]
    samples = pd.DataFrame(records, columns=list(_SOURCE_COLUMN_DEFAULTS))
    return _normalize_labels(samples.astype({"slice": "Int64"}))


def concatenate_sample_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables` under a new index, with one spelling per class."""
    return _normalize_labels(pd.concat(tables, ignore_index=True))


def is_redundant_copy(samples: pd.DataFrame) -> pd.Series:
    """Return whether each grouped sample is an augmented copy whose original is also in `samples`."""
    original_ids = samples.duplicate_id[~samples.is_augmented_copy]
    return samples.is_augmented_copy & samples.duplicate_id.isin(original_ids)


def get_sample_names(samples: pd.DataFrame) -> list[str]:
    """Return the display name of each sample: its path and, for a volume, its slice index."""
    return list(map(format_slice_name, samples.path, samples["slice"], strict=True))
