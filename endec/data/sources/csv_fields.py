"""Parsing of single CSV fields, as spreadsheets and other programs write them."""

import math
import re
import unicodedata

_MISSING_VALUES = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "-", "?"}
_UNSPECIFIED_VALUES = {"none", "unknown"}
_SPREADSHEET_ERROR_PATTERN = re.compile(r"#[A-Z/0]+[!?]")  # such as #REF!
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d[.,]\d+e\+\d+", re.IGNORECASE)
_NUMERIC_ID_PATTERN = re.compile(r"^0*(\d+)(?:[.,]0+)?$")
_SLICE_INDEX_PATTERN = re.compile(r"([0-9]{1,6})(?:[.,]0{1,2})?")
_TRUE_PATTERN = re.compile(r"1([.,]0+)?|true", re.IGNORECASE)
_FALSE_PATTERN = re.compile(r"0([.,]0+)?|false", re.IGNORECASE)


def normalize_column_name(name: str) -> str:
    """Remove case, spaces and punctuation, so that `Patient ID`, `patient_id` and `PatientID` are equal."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_missing(field: str) -> bool:
    """Return whether `field` is empty, a missing-value marker such as `N/A`, or a spreadsheet error."""
    return field.casefold() in _MISSING_VALUES or bool(_SPREADSHEET_ERROR_PATTERN.fullmatch(field))


def is_unspecified(field: str) -> bool:
    """Return whether `field` of an optional column has no value. Labels use `is_missing`, as `none` may be a class."""
    return is_missing(field) or field.casefold() in _UNSPECIFIED_VALUES


def parse_boolean(field: str) -> bool | None:
    """Return True for `1`, `1.0` and `true`, False for `0`, `0.0` and `false`, and None for any other `field`."""
    if _TRUE_PATTERN.fullmatch(field):
        return True
    if _FALSE_PATTERN.fullmatch(field):
        return False
    return None


def parse_number(field: str) -> float:
    """Parse a number that may have a decimal comma or a percent sign, or return NaN."""
    try:
        number = float(field.rstrip("%").replace(",", "."))
    except ValueError:
        return math.nan
    return number / 100 if field.endswith("%") else number


def parse_identifier(field: str) -> str:
    """Parse a patient or group ID. `007` and `7.0` become `7`, because spreadsheets convert between them."""
    if is_unspecified(field):
        return ""
    if _SCIENTIFIC_NOTATION_PATTERN.fullmatch(field):
        raise ValueError(f"the ID {field} has been rounded by a spreadsheet; save its column as text")
    return _NUMERIC_ID_PATTERN.sub(r"\1", unicodedata.normalize("NFKC", field))


def parse_slice_index(field: str) -> int | None:
    """Parse a zero-based slice index, or return None if `field` has no value."""
    if is_unspecified(field):
        return None
    match = _SLICE_INDEX_PATTERN.fullmatch(field)
    if not match:
        raise ValueError(f"slice {field!r} is not a non-negative integer")
    return int(match[1])
