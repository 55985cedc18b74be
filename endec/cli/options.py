"""Command-line arguments that several commands share."""

from argparse import SUPPRESS, ArgumentParser

DISCLAIMER = "Research software, not a medical device."
QUIET_FLAG = "--quiet"


def create_parser(command: str, description: str) -> ArgumentParser:
    """Create the parser of `python -m endec.<command>`."""
    parser = ArgumentParser(prog=f"python -m endec.{command}", description=description, epilog=DISCLAIMER)
    add_quiet_argument(parser)
    return parser


def add_quiet_argument(parser: ArgumentParser) -> None:
    """Add `--quiet` to the help text. `run_command` applies the flag, so it is absent from the parsed arguments."""
    parser.add_argument(QUIET_FLAG, action="store_true", default=SUPPRESS, help="print no progress")


def add_model_arguments(parser: ArgumentParser) -> None:
    """Add `--model` and `--allow-import`."""
    parser.add_argument(
        "--model",
        metavar="FILE|RUN_DIR",
        help="a run directory, its model.safetensors, a checkpoint, or packaged_resnet (default: the pretrained EnDeC)",
    )
    add_allow_import_argument(parser)


def add_allow_import_argument(parser: ArgumentParser) -> None:
    """Add `--allow-import`."""
    parser.add_argument(
        "--allow-import",
        action="append",
        default=[],
        metavar="CLASS",
        help="allow a stored model or config to import this class, such as mynet.Small; may be repeated",
    )


def add_device_argument(parser: ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument("--device", help="such as cpu, cuda:1 or mps (default: a usable CUDA GPU, else the CPU)")


def add_dataset_arguments(parser: ArgumentParser) -> None:
    """Add the labeled dataset, the options that say how to read it, and `--out`."""
    parser.add_argument("data", metavar="DATA", help="a directory or zip of class directories, or a .csv manifest")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty output directory")
    parser.add_argument(
        "--layout", default="auto", help="for ambiguous directories: nested, class/patient or patient/class"
    )
    parser.add_argument(
        "--patient-pattern",
        default="auto",
        metavar="REGEX",
        help="extracts the patient ID from a file's path; `auto` recognizes common schemes, and `none` disables them",
    )


def _parse_class_list(text: str) -> list[str]:
    """Split comma-separated class names."""
    return [name.strip() for name in text.split(",")]


def add_classes_argument(parser: ArgumentParser) -> None:
    """Add `--classes`."""
    parser.add_argument(
        "--classes",
        type=_parse_class_list,
        metavar="A,B,...",
        help="the class names in index order, for predictions that number the classes from 0",
    )
