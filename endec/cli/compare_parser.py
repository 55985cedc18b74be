"""The argument parser of `python -m endec.compare`."""

import os
from argparse import ArgumentParser

from endec.cli.options import add_classes_argument, create_parser


def _parse_input(argument: str) -> str | dict[str, str]:
    """Parse NAME=PATH to a mapping, unless `argument` is itself a path, as the run directories of a sweep are."""
    name, _, path = argument.partition("=")
    if path and os.sep not in name and not os.path.exists(argument):
        return {name: path}
    return argument


def create_compare_parser() -> ArgumentParser:
    """Create the parser, whose destinations are the parameters of `compare`."""
    parser = create_parser(
        "compare",
        "Test which differences between models are statistically significant. The seeds of a configuration are pooled, "
        "and configurations are paired image by image. Writes comparison.html, and the table as CSV, Markdown and "
        "LaTeX.",
    )
    parser.add_argument(
        "inputs",
        nargs="+",
        type=_parse_input,
        metavar="[NAME=]PATH",
        help="a run directory, a sweep directory or a CSV file of predictions; inputs with the same NAME are pooled",
    )
    parser.add_argument("--out", metavar="DIR", help="a new or empty output directory (default: a new one in runs/)")
    parser.add_argument("--data", help="the labeled dataset, for CSV files that lack true labels or patients")
    parser.add_argument("--layout", default="auto", help="the layout of --data, if its directories are ambiguous")
    add_classes_argument(parser)
    parser.add_argument("--baseline", metavar="NAME", help="compare each other configuration with this one only")
    return parser
