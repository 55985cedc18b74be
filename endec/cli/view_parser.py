"""The arguments of `python -m endec.view`."""

from argparse import ArgumentParser

from endec.cli.options import add_device_argument, add_model_arguments, create_parser

DEFAULT_PORT = 8642

_DEFAULT_UPLOAD_LIMIT_MB = 2000


def create_view_parser() -> ArgumentParser:
    """Create the parser of the `view` command."""
    parser = create_parser("view", "Serve a local web page that shows images with their predictions, until Ctrl+C.")
    parser.add_argument("paths", nargs="*", metavar="PATH", help="the initial inputs; more can be dropped on the page")
    add_model_arguments(parser)
    add_device_argument(parser)
    parser.add_argument(
        "--port", type=int, metavar="N", help=f"the TCP port (default: {DEFAULT_PORT}, or a free one if it is in use)"
    )
    parser.add_argument(
        "--limit",
        type=int,
        default=_DEFAULT_UPLOAD_LIMIT_MB,
        metavar="MB",
        help="the maximum total size of one upload (default: %(default)s)",
    )
    parser.add_argument("--no-browser", action="store_true", help="print the URL without opening a browser")
    return parser
