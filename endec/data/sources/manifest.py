"""Reading and writing of manifests: CSV files with one labeled input per row."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from endec.data.exclusion import ExclusionReason
from endec.data.samples import SampleSet, build_sample_table
from endec.data.sources.csv_fields import (
    is_missing,
    is_unspecified,
    normalize_column_name,
    parse_boolean,
    parse_identifier,
    parse_slice_index,
)
from endec.data.sources.csv_table import CsvTable, MissingHeaderError, read_csv_table
from endec.data.sources.manifest_columns import (
    ALIASES_BY_ROLE,
    LABEL_ALIASES,
    PATH_ALIASES,
    STORED_COLUMN_NAMES,
    ManifestColumns,
    detect_columns,
    format_column_messages,
    is_tumor_flag,
)
from endec.data.sources.mask_pairing import format_pairing_message, pair_masks
from endec.data.sources.path_resolver import PathResolver
from endec.data.stored_planes import restore_manifest_planes
from endec.errors import EndecError
from endec.io.csv_files import write_table
from endec.labels import NORMAL, SPLITS, normalize_split_name

_UNLABELED_COLUMN_NAMES = ("unlabeled", "unlabelled")  # Roboflow's one-hot column for images without a label


def read_manifest(path: str, root: str = "") -> SampleSet:
    """Read the manifest at `path`. Images that are not relative to its directory are searched for under `root`."""
    table = _read_manifest_table(path)
    columns = detect_columns(table)
    rows = table.parse_rows(_RowParser(table, columns, root))
    samples = restore_manifest_planes(build_sample_table(rows), table.header, table.get_column)
    sample_set = SampleSet(samples).with_messages(*format_column_messages(table, columns))
    if "mask" in columns.index_by_role:
        return sample_set
    return _move_mask_rows_to_column(sample_set, os.path.dirname(path))


def has_manifest_header(path: str) -> bool:
    """Return whether the CSV file at `path` is intended as a manifest, even if it has errors."""
    try:
        detect_columns(_read_manifest_table(path))
    except EndecError as error:
        return not isinstance(error, MissingHeaderError)
    return True


def write_manifest(path: Path, samples: pd.DataFrame, *extra_columns: str) -> None:
    """Write grouped `samples` as a manifest, with the generated group and patient numbers instead of source IDs."""
    columns = ["path", "label", "group", "split"]
    if samples["slice"].notna().any():
        columns.append("slice")
    if samples.patient.notna().any():
        columns.append("patient")
    if (samples["mask"] != "").any():
        columns.append("mask")
    if samples.dataset.nunique() > 1:
        columns.append("dataset")
    write_table(path, samples[[*columns, *extra_columns]].rename(columns=STORED_COLUMN_NAMES))


def _read_manifest_table(path: str) -> CsvTable:
    """Read the CSV file at `path`, whose header must have a path column."""
    return read_csv_table(path, PATH_ALIASES, LABEL_ALIASES, "the columns `path` and `label`")


def _move_mask_rows_to_column(sample_set: SampleSet, root: str) -> SampleSet:
    """Pair the rows that are masks with their images, for a manifest that was generated from a directory listing."""
    samples = sample_set.table
    mask_by_image = pair_masks(samples.path.unique(), root).mask_by_image
    if not mask_by_image:
        return sample_set
    samples = samples[~samples.path.isin(mask_by_image.values())].reset_index(drop=True)
    samples = samples.assign(mask=samples.path.map(mask_by_image).fillna(""))
    return sample_set.with_table(samples).with_messages(format_pairing_message(mask_by_image))


class _RowParser:
    """A converter from the rows of one manifest to rows of the samples table."""

    def __init__(self, table: CsvTable, columns: ManifestColumns, root: str) -> None:
        """Create the resolvers for the path and mask columns of `table`."""
        self._columns = columns
        self._one_hot_names = [table.header[index] for index in columns.one_hot_indices]
        path_fields = [field for field in table.get_column(columns.index_by_role["path"]) if field]
        mask_fields = table.get_column(columns.index_by_role["mask"]) if "mask" in columns.index_by_role else []
        mask_fields = [field for field in mask_fields if not is_unspecified(field)]
        self._image_resolver = PathResolver(table.path, path_fields, root)
        self._mask_resolver = PathResolver(table.path, mask_fields, root, is_mask_column=True)

    def __call__(self, fields: list[str]) -> dict[str, Any]:
        """Convert the `fields` of one row, or raise `ValueError` if one of them is invalid."""
        field_by_role = dict.fromkeys(ALIASES_BY_ROLE, "")
        field_by_role |= {role: fields[index] for role, index in self._columns.index_by_role.items()}
        if not field_by_role["path"]:
            raise ValueError("the path is missing")
        if self._one_hot_names:
            label = _decode_one_hot(self._one_hot_names, [fields[index] for index in self._columns.one_hot_indices])
        else:
            label = _parse_label(field_by_role["label"])
        split = _parse_split(field_by_role["split"])
        mask_field = field_by_role["mask"]
        row = {
            "path": self._image_resolver.resolve_path(field_by_role["path"], label, split),
            "slice": parse_slice_index(field_by_role["slice"]),
            "label": label,
            "mask": "" if is_unspecified(mask_field) else self._mask_resolver.resolve_path(mask_field, label, split),
            "dataset": field_by_role["dataset"],
            "source_group": parse_identifier(field_by_role["group"]),
            "source_patient": parse_identifier(field_by_role["patient"]),
            "split": split,
        }
        if self._one_hot_names and normalize_column_name(label) in _UNLABELED_COLUMN_NAMES:
            row |= {"label": "", "split": "", "exclusion_reason": ExclusionReason.MISSING_LABEL.value}
        return row


def _parse_label(field: str) -> str:
    """Return `field`, or raise `ValueError` if it is a missing value."""
    if is_missing(field):
        raise ValueError(f"the label is missing, got {field!r}" if field else "the label is missing")
    return field


def _parse_split(field: str) -> str:
    """Return the split that `field` names, or "" if it has no value."""
    split = normalize_split_name(field)
    if not split and not is_unspecified(field):
        raise ValueError(f"split {field!r} is not one of {', '.join(SPLITS)}")
    return split or ""


def _decode_one_hot(column_names: list[str], fields: list[str]) -> str:
    """Return the name of the only column whose field is 1. An empty field counts as 0."""
    positive_names = []
    for name, field in zip(column_names, fields, strict=True):
        is_positive = parse_boolean(field or "0")
        if is_positive is None:
            raise ValueError(f"{name} must be 0 or 1, got {field!r}")
        if is_positive:
            positive_names.append(name)
    if not positive_names and is_tumor_flag(column_names) and fields[0]:
        return NORMAL
    if len(positive_names) != 1:
        raise ValueError(
            f"exactly one of {', '.join(column_names)} must be 1, got {' and '.join(positive_names) or 'none'}"
        )
    return positive_names[0]
