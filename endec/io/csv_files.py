"""CSV input and output, with escaping against formula injection in spreadsheets."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from endec.io.atomic_write import open_atomically

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_PATTERN = re.compile(r"'*\s*[=+\-@]")
_ROWS_PER_WRITE = 1000


def escape_formula(field: Any) -> Any:
    """Prefix `field` with an apostrophe if it is a string that a spreadsheet would evaluate as a formula."""
    if isinstance(field, str) and _FORMULA_PATTERN.match(field):
        return f"'{field}"
    return field


def unescape_formula(field: str) -> str:
    """Remove the apostrophe that `escape_formula` added to `field`, if any."""
    if field.startswith("'") and _FORMULA_PATTERN.match(field):
        return field[1:]
    return field


def encode_csv_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    """Encode `rows` as UTF-8 CSV with formulas escaped."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(escape_formula, row) for row in rows)
    return buffer.getvalue().encode(errors="backslashreplace")


def write_csv(path: str | Path, columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a header of `columns` and then `rows` to `path` atomically."""
    with open_atomically(path) as file:
        for batch in itertools.batched(itertools.chain([columns], rows), _ROWS_PER_WRITE):
            file.write(encode_csv_rows(batch))


def write_table(path: str | Path, table: "pd.DataFrame") -> None:
    """Write `table` to `path` atomically as CSV, without its index and with missing values as empty fields."""
    fields = table.astype(object).where(table.notna(), None)
    write_csv(path, list(table), fields.itertuples(index=False))


def read_table(path: Path) -> "pd.DataFrame":
    """Read a file that `write_table` wrote, with every field as an unescaped string."""
    import pandas as pd

    return pd.read_csv(path, dtype=str, keep_default_na=False).map(unescape_formula)
