"""The registry that maps the table names in the documentation to the functions that build them."""

from collections.abc import Callable, Iterator
from typing import Any

type Rows = Iterator[list[Any]]  # The first row is the header.
type TableBuilder = Callable[[], Rows]

TABLE_BUILDERS: dict[str, TableBuilder] = {}


def register_table(name: str) -> Callable[[TableBuilder], TableBuilder]:
    """Return a decorator that registers a function as the builder of `<!-- table: name -->`."""

    def register_builder(builder: TableBuilder) -> TableBuilder:
        """Add `builder` to the registry and return it unchanged."""
        TABLE_BUILDERS[name] = builder
        return builder

    return register_builder
