"""Counts in messages, and numbered names."""

import itertools
import re
from collections.abc import Iterator


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural: "1 image", "2 directories"."""
    if count != 1:
        noun = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "s"
    return f"{count:,} {noun}"


def iter_numbered_names(stem: str, separator: str = "_") -> Iterator[str]:
    """Yield the candidates for a unique name without end: `stem`, `stem_2`, `stem_3` and so on."""
    yield stem
    for number in itertools.count(2):
        yield f"{stem}{separator}{number}"
