"""Export a model to ONNX: `python -m endec.export OUT.onnx [--model RUN]`."""

import os
import sys
from pathlib import Path
from typing import Any

from endec.cli.export_parser import create_export_parser
from endec.cli.process import run_command
from endec.errors import InvalidValueError
from endec.runtime import console
from endec.runtime.telemetry import disable_library_telemetry


def export(out: str | os.PathLike[str], model: Any = None, **load_options: Any) -> float:
    """Export a model to ONNX with its preprocessing and calibration, and verify it against the torch model.

    Args:
        out: The output path, which must end in `.onnx`.
        model: A `Classifier`, or any source that `Classifier.load` accepts. The default is the pretrained EnDeC.
        **load_options: The options of `Classifier.load`, such as `allow_import`.

    Returns:
        The largest absolute difference between the probabilities of ONNX Runtime and torch, on synthetic images.

    Raises:
        EndecError: If the `onnx` extra is missing, `out` would overwrite a file that is not an unmodified
            export, the model cannot be loaded, or the difference exceeds 0.01.

    Example:
        >>> from endec.export import export
        >>> export("model.onnx", "runs/my-run") <= 0.01
        True
    """
    if Path(out).suffix.lower() != ".onnx":
        raise InvalidValueError(f"The output path must end in .onnx, got {out}.")

    disable_library_telemetry()
    # These modules import torch, which `--help` and usage errors must not wait for.
    from endec.inference.classifier import Classifier
    from endec.inference.onnx_export import export_onnx
    from endec.io.output_paths import OutputFile

    output_file = OutputFile.from_argument(out, "exported model")
    classifier = model if isinstance(model, Classifier) else Classifier.load(model, device="cpu", **load_options)
    return export_onnx(classifier.model, output_file)


def _run_export(argv: list[str]) -> None:
    """Export the model that `argv` names, and print the result of its verification."""
    arguments = create_export_parser().parse_args(argv)
    probability_error = export(arguments.out, arguments.model, allow_import=arguments.allow_import)
    console.stdout.print(
        f"Wrote {arguments.out}. In verification, its probabilities were within {probability_error:.1e} of torch's."
    )


def main(argv: list[str] | None = None) -> int:
    """Run the `export` command on `argv`, by default the process's arguments, and return its exit status."""
    return run_command(_run_export, argv)


if __name__ == "__main__":
    sys.exit(main())
