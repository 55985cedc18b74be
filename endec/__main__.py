"""The `endec` console script: `endec COMMAND ...` runs `python -m endec.COMMAND ...`."""

import argparse
import importlib
import sys

from endec import __version__
from endec.cli.options import DISCLAIMER

COMMANDS = {
    "train": "train a model and write a run directory",
    "predict": "classify images, DICOM files and volumes",
    "view": "inspect images and their predictions in a browser",
    "evaluate": "evaluate a model on a labeled dataset",
    "audit": "find duplicates, leakage and shortcuts in a labeled dataset",
    "compare": "test whether models differ significantly",
    "export": "export a model to ONNX",
}


def main(argv: list[str] | None = None) -> int:
    """Run the command that the first argument names, and return its exit status."""
    arguments = sys.argv[1:] if argv is None else argv
    command_lines = [f"  {name:10}{summary}" for name, summary in COMMANDS.items()]
    parser = argparse.ArgumentParser(
        prog="endec",
        description=f"Brain MRI classification and segmentation. {DISCLAIMER}",
        epilog="\n".join(["commands:", *command_lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="see endec COMMAND --help")
    command = parser.parse_args(arguments[:1]).command
    return importlib.import_module(f"endec.{command}").main(arguments[1:])


if __name__ == "__main__":
    sys.exit(main())
