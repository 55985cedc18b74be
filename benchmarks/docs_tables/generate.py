"""Regenerate the tables in README.md and docs/ from the result files.

Each table is located between the lines `<!-- table: NAME -->` and `<!-- end -->`, and is built by the function with
the decorator `@register_table("NAME")`.
"""

import argparse
import re
import sys

# Importing these modules registers their tables.
from benchmarks.docs_tables import (  # noqa: F401
    accuracy_tables,
    comparison_tables,
    model_tables,
    reliability_tables,
    speed_tables,
)
from benchmarks.docs_tables.table_registry import TABLE_BUILDERS
from benchmarks.result_files import BENCHMARKS_DIRECTORY

_TABLE_PATTERN = re.compile(r"<!-- table: (\w+) -->.*?<!-- end -->", re.DOTALL)


def render_table(name: str) -> str:
    """Render the table `name` as Markdown, including its two marker comments."""
    header, *rows = TABLE_BUILDERS[name]()
    separator = ["---"] * len(header)
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, separator, *rows)]
    return "\n".join([f"<!-- table: {name} -->", *lines, "<!-- end -->"])


def main() -> None:
    """Rewrite or check every table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a table is out of date")
    args = parser.parse_args()

    repository_root = BENCHMARKS_DIRECTORY.parent
    for path in (repository_root / "README.md", *repository_root.glob("docs/*.md")):
        current_text = path.read_text(encoding="utf-8")
        generated_text = _TABLE_PATTERN.sub(lambda match: render_table(match[1]), current_text)
        if generated_text == current_text:
            continue
        if args.check:
            sys.exit(f"A table in {path.name} is out of date. Run python -m benchmarks.docs_tables.generate")
        path.write_text(generated_text, encoding="utf-8")


if __name__ == "__main__":
    main()
