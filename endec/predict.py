"""Classify images and volumes: `python -m endec.predict PATH... [--model RUN]`."""

import sys

from endec.cli.predict_parser import create_predict_parser
from endec.cli.process import run_command
from endec.runtime.allocator import disable_malloc_trim
from endec.runtime.paths import to_absolute_path
from endec.runtime.progress import track


def _run_predict(argv: list[str]) -> int:
    """Predict the inputs that `argv` names, and return 1 if any of them could not be read."""
    arguments = create_predict_parser().parse_intermixed_args(argv)
    disable_malloc_trim()

    # These modules import torch, which `--help` and usage errors must not wait for.
    from endec.cli.prediction_writer import OutputFiles, PredictionWriter
    from endec.inference.classifier import Classifier
    from endec.inference.inputs import discover_prediction_inputs, load_slices, name_input_sources
    from endec.inference.prediction import Status
    from endec.io.input_names import find_common_directory

    classifier = Classifier.load(arguments.model, device=arguments.device, allow_import=arguments.allow_import)
    output_files = OutputFiles.from_arguments(arguments.csv, arguments.volumes, arguments.report)
    discovery = discover_prediction_inputs(arguments.paths)
    input_directory = find_common_directory([to_absolute_path(path) for path in arguments.paths])
    writer = PredictionWriter(
        classifier, discovery, input_directory, output_files, arguments.masks, input_paths=arguments.paths
    )

    named_inputs = name_input_sources(track(discovery.inputs, "Predicting", len(discovery.inputs)))
    slices = load_slices(
        named_inputs, classifier.size, keep_original_pixels=output_files.report is not None, channel=arguments.channel
    )
    writer.write(classifier.classify_inputs(slices))
    return 1 if writer.status_counts[Status.ERROR] else 0


def main(argv: list[str] | None = None) -> int:
    """Run the `predict` command on `argv`, by default the process's arguments, and return its exit status."""
    return run_command(_run_predict, argv)


if __name__ == "__main__":
    sys.exit(main())
