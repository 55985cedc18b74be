"""The argument parser of `python -m endec.audit`."""

from argparse import ArgumentParser

from endec.cli.options import add_dataset_arguments, create_parser


def create_audit_parser() -> ArgumentParser:
    """Create the parser, whose destinations are the parameters of `audit`."""
    parser = create_parser(
        "audit",
        "Find unreadable files, duplicates, conflicting labels, leakage, Figshare patients and shortcut features. "
        "Writes audit.html, audit.json, pairs.csv and a manifest.csv for data=manifest. The dataset is not modified.",
    )
    add_dataset_arguments(parser)
    parser.add_argument(
        "--against", metavar="DATA", help="a reference dataset to search for duplicates; needs no labels"
    )
    parser.add_argument("--export", metavar="DIR", help="a new or empty directory for a clean train/, val/ and test/")
    parser.add_argument("--seed", type=int, help="the seed of the exported split (default: that of data.split_seed)")
    return parser
