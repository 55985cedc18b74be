"""A reader for CSV files from spreadsheets, with any delimiter, title rows above the header, and empty rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from endec.data.sources.csv_fields import normalize_column_name
from endec.errors import EndecError, InvalidValueError, format_item_list
from endec.io.csv_files import unescape_formula
from endec.io.files import open_binary
from endec.runtime.text import format_count

_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_LINES = 50
_PREVIEW_LINE_COUNT = 5
_PREVIEW_LENGTH = 80


class MissingHeaderError(EndecError):
    """A CSV file without the required columns."""


class _HeaderLocation(NamedTuple):
    """The zero-based index of the header line, and the delimiter that splits it."""

    line_index: int
    delimiter: str


@dataclass(frozen=True)
class CsvTable:
    """The header and the non-empty rows of a CSV file."""

    path: str
    header: list[str]
    rows: dict[int, list[str]]  # by line number; a row has at least as many fields as the header

    def get_column(self, column_index: int) -> list[str]:
        """Return the field at `column_index` of every row."""
        return [fields[column_index] for fields in self.rows.values()]

    def find_columns(self, aliases_by_role: Mapping[str, Iterable[str]]) -> dict[str, int]:
        """Map each role that has a column to its index, or raise `EndecError` if that column's name is repeated."""
        column_names = [normalize_column_name(name) for name in self.header]
        index_by_role = {}
        for role, aliases in aliases_by_role.items():
            column_index = find_column(self.header, aliases)
            if column_index is None:
                continue
            if column_names.count(column_names[column_index]) > 1:
                raise InvalidValueError(f"{self.path} has more than one `{role}` column: {', '.join(self.header)}.")
            index_by_role[role] = column_index
        return index_by_role

    def parse_rows[T](self, parse_row: Callable[[list[str]], T]) -> list[T]:
        """Apply `parse_row` to every row, and raise one `EndecError` that lists each `ValueError` by line number."""
        parsed_rows = []
        errors = []
        for line_number, fields in self.rows.items():
            try:
                if any(fields[len(self.header) :]):
                    raise ValueError("more fields than the header; quote any field that contains the delimiter")
                parsed_rows.append(parse_row(fields))
            except ValueError as error:
                errors.append(f"line {line_number}: {error}")
        if errors:
            raise InvalidValueError(
                f"{self.path} has {format_count(len(errors), 'invalid row')}:{format_item_list(errors)}"
            )
        return parsed_rows


def find_column(header: Sequence[str], aliases: Iterable[str]) -> int | None:
    """Return the column index of the first of the normalized `aliases` that `header` contains, or None."""
    column_names = [normalize_column_name(name) for name in header]
    return next((column_names.index(alias) for alias in aliases if alias in column_names), None)


def read_csv_table(
    path: str, required_aliases: Sequence[str], preferred_aliases: Sequence[str], header_description: str
) -> CsvTable:
    """Read the CSV file at `path`, detecting its header line and delimiter.

    Args:
        path: A UTF-8 file, which may be a zip member.
        required_aliases: Normalized column names, of which the header must contain one.
        preferred_aliases: A line that also contains one of these names takes precedence over earlier lines.
        header_description: The expected columns, for the error message.

    Raises:
        MissingHeaderError: If no line contains one of `required_aliases`.
        EndecError: If the file is unreadable, has an unclosed quote or has no rows.
    """
    lines = _read_lines(path)
    header_location = _find_header(lines, required_aliases, preferred_aliases)
    if header_location is None:
        preview = "".join(lines[:_PREVIEW_LINE_COUNT])[:_PREVIEW_LENGTH]
        raise MissingHeaderError(f"{path} has no header with {header_description}. It starts with: {preview!r}")
    records = _iter_records(path, lines, header_location)
    _, header = next(records)
    rows = {}
    for line_number, fields in records:
        if any(fields) and fields != header:
            rows[line_number] = fields + [""] * (len(header) - len(fields))
    if not rows:
        raise InvalidValueError(f"{path} has a header but no rows.")
    return CsvTable(path, header, rows)


def _read_lines(path: str) -> list[str]:
    """Decode the file as UTF-8 and return its lines, each ending in a line feed."""
    try:
        with open_binary(path) as file:
            text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise EndecError(f"Cannot read {path}: {error.strerror}.") from error
    return [line + "\n" for line in re.split(r"\r\n|\r|\n", text)]


def _find_header(
    lines: list[str], required_aliases: Sequence[str], preferred_aliases: Sequence[str]
) -> _HeaderLocation | None:
    """Find the first line and delimiter that yield a required and a preferred column, else only a required one."""
    fallback_location = None
    for line_index, line in enumerate(lines[:_MAX_HEADER_SEARCH_LINES]):
        # csv.Sniffer ignores the column names, so it would choose the comma in `path;label;size (mm, max)`.
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            column_names = [name for name in _clean_fields(next(reader)) if name]
            if len(column_names) < 2 or find_column(column_names, required_aliases) is None:
                continue
            location = _HeaderLocation(line_index, delimiter)
            if find_column(column_names, preferred_aliases) is not None:
                return location
            fallback_location = fallback_location or location
    return fallback_location


def _iter_records(path: str, lines: list[str], header_location: _HeaderLocation) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the fields of the header and of each later record.

    An unclosed quote merges the following rows into one field, up to the next quote or the end of the file. A valid
    multi-line field ends before the file does, and contains fewer delimiters than a row.
    """
    header_index, delimiter = header_location
    reader = csv.reader([*lines[header_index:], "\n"], delimiter=delimiter, skipinitialspace=True)
    first_line_number = header_index + 1
    try:
        for record in reader:
            last_line_number = header_index + reader.line_num
            is_multiline = last_line_number > first_line_number
            contains_rows = any("\n" in field and field.count(delimiter) >= len(record) - 1 for field in record)
            if is_multiline and (last_line_number > len(lines) or contains_rows):
                raise csv.Error
            yield first_line_number, _clean_fields(record)
            first_line_number = last_line_number + 1
    except csv.Error as error:  # also raised by the reader, if the merged field exceeds csv.field_size_limit()
        raise InvalidValueError(
            f'{path}, line {first_line_number}: a quote (") opens a field that extends over the following rows. '
            "Remove or close it."
        ) from error


def _clean_fields(record: list[str]) -> list[str]:
    """Strip the whitespace and the formula escape from each field."""
    return [unescape_formula(field.strip()) for field in record]
