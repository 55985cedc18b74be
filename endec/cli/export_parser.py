"""The arguments of `python -m endec.export`."""

from argparse import ArgumentParser
from pathlib import Path

from endec.cli.options import add_model_arguments, create_parser


def create_export_parser() -> ArgumentParser:
    """Create the parser of the `export` command."""
    parser = create_parser(
        "export",
        "Export a model to ONNX with its preprocessing and calibration, and verify it against the torch model. The "
        "input is `image`, grayscale uint8 of shape (batch, height, width). The outputs are `probabilities` and "
        "`distance`.",
    )
    parser.add_argument("out", type=Path, metavar="OUT.onnx", help="the output file")
    add_model_arguments(parser)
    return parser
