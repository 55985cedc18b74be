"""The accepted column names of a manifest, and detection of the role of each column."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from endec.data.sources.csv_fields import normalize_column_name, parse_boolean
from endec.data.sources.csv_table import CsvTable, MissingHeaderError, find_column
from endec.labels import TUMOR, normalize_class_name, normalize_split_name


def _expand_aliases(stems: Sequence[str], suffixes: Sequence[str]) -> list[str]:
    """List each stem, followed by its combinations with `suffixes`."""
    return [stem + suffix for stem in stems for suffix in ("", *suffixes)]


# Aliases are normalized column names in order of precedence.
PATH_ALIASES = [
    *["path", "filepath", "filename", "file", "fname"],
    *(stem + suffix for suffix in ("path", "file", "filename", "name", "", "id") for stem in ("image", "img", "scan")),
    *["id", "name"],
]
LABEL_ALIASES = [
    *_expand_aliases(["label", "class"], ["name", "s"]),
    *["diagnosis", "category", "target", "tumortype", "tumourtype"],
]
PATIENT_ALIASES = [
    *_expand_aliases(["patient", "subject", "participant", "person", "case"], ["id", "no", "nr", "number"]),
    *["pid", "subj", "mrn"],
]
GROUP_ALIASES = ["group", "groupid", "studyid", "studyuid", "studyinstanceuid"]
_MASK_ALIASES = [
    *["maskpath", "maskfile", "maskfilename"],
    *_expand_aliases(["mask", "segmentation", "seg"], ["path", "file"]),
]
ALIASES_BY_ROLE = {
    "path": PATH_ALIASES,
    "label": LABEL_ALIASES,
    "mask": _MASK_ALIASES,
    "patient": PATIENT_ALIASES,
    "group": GROUP_ALIASES,
    "split": ["split"],
    "slice": _expand_aliases(["slice"], ["index"]),
    "dataset": ["dataset"],
}
# Such a column is the split only if every field in it names a split.
_AMBIGUOUS_SPLIT_ALIASES = ("subset", "set", "partition", "phase", "usage", "dataset")

STORED_COLUMN_NAMES = {"duplicate_id": "picture"}  # the sample columns that have another name in a written manifest
_GENERATED_COLUMNS = {"digest", "reader", *STORED_COLUMN_NAMES.values()}  # ignored without a message


@dataclass(frozen=True)
class ManifestColumns:
    """The column index of each role, and the indices of the class columns if the labels are one-hot encoded."""

    index_by_role: dict[str, int]
    one_hot_indices: list[int]


def detect_columns(table: CsvTable) -> ManifestColumns:
    """Assign the columns of `table` to roles, or raise `MissingHeaderError` if it has no labels."""
    index_by_role = table.find_columns(ALIASES_BY_ROLE)
    split_index = None if "split" in index_by_role else _find_ambiguous_split_column(table)
    if split_index is not None:
        index_by_role = {role: index for role, index in index_by_role.items() if index != split_index}
        index_by_role["split"] = split_index
    if "label" in index_by_role:
        return ManifestColumns(index_by_role, [])

    one_hot_indices = _find_one_hot_columns(table, set(index_by_role.values()))
    if not one_hot_indices:
        raise MissingHeaderError(
            f"{table.path} has no header with the columns `path` and `label`, and no one-hot label columns. "
            f"Its columns are {', '.join(table.header)}."
        )
    return ManifestColumns(index_by_role, one_hot_indices)


def _find_ambiguous_split_column(table: CsvTable) -> int | None:
    """Return the index of a column such as `subset` in which every field names a split, or None."""
    for alias in _AMBIGUOUS_SPLIT_ALIASES:
        column_index = find_column(table.header, [alias])
        if column_index is not None and all(map(normalize_split_name, table.get_column(column_index))):
            return column_index
    return None


def _find_one_hot_columns(table: CsvTable, assigned_indices: set[int]) -> list[int]:
    """Return the indices of the one-hot label columns among those that are not in `assigned_indices`."""
    boolean_indices = [
        index
        for index, name in enumerate(table.header)
        if name and index not in assigned_indices and _is_mostly_boolean(table.get_column(index))
    ]
    class_indices = [index for index in boolean_indices if normalize_class_name(table.header[index])]
    labels_every_row = all(
        any(parse_boolean(fields[index]) for index in class_indices) for fields in table.rows.values()
    )
    if labels_every_row or is_tumor_flag([table.header[index] for index in class_indices]):
        return class_indices  # any other boolean column, such as `contrast`, is not a class
    return boolean_indices if len(boolean_indices) > 1 else []


def _is_mostly_boolean(fields: list[str]) -> bool:
    """Return whether more than half of the non-empty `fields` are boolean values."""
    is_boolean = [parse_boolean(field) is not None for field in fields if field]
    return 2 * sum(is_boolean) > len(is_boolean)


def is_tumor_flag(column_names: Sequence[str]) -> bool:
    """Return whether the one-hot columns are a single `tumor` column, in which 0 means `normal`."""
    return [normalize_class_name(name) for name in column_names] == [TUMOR]


def format_column_messages(table: CsvTable, columns: ManifestColumns) -> list[str]:
    """Describe the columns that were recognized by an alias or as one-hot labels, and those that are ignored."""
    file_name = os.path.basename(table.path)
    interpretations = [
        f"`{table.header[index]}` as the {role}"
        for role, index in columns.index_by_role.items()
        if normalize_column_name(table.header[index]) != role
    ]
    if columns.one_hot_indices:
        class_names = ", ".join(f"`{table.header[index]}`" for index in columns.one_hot_indices)
        interpretations.append(f"{class_names} as one-hot labels")
    assigned_indices = {*columns.index_by_role.values(), *columns.one_hot_indices}
    ignored_names = [
        f"`{name}`"
        for index, name in enumerate(table.header)
        if name and index not in assigned_indices and name not in _GENERATED_COLUMNS
    ]

    messages = []
    if interpretations:
        messages.append(f"{file_name} was read with {', and '.join(interpretations)}.")
    if ignored_names:
        messages.append(f"These columns of {file_name} are ignored: {', '.join(ignored_names)}.")
    return messages
