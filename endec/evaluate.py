"""Evaluate a model on a labeled dataset: python -m endec.evaluate DATA [--model RUN] --out DIR.

Heavy libraries are imported inside the functions, so that `--help` and argument errors are immediate.
"""

import inspect
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from endec.cli.evaluate_parser import parse_evaluate_arguments
from endec.cli.process import run_command
from endec.errors import InvalidValueError
from endec.io.output_directories import open_output_directory
from endec.runtime import console
from endec.runtime.argument_names import use_argument_names, use_config_keys

if TYPE_CHECKING:
    import pandas as pd

    from endec.data.duplicates.training_fingerprints import TrainingFingerprints
    from endec.data.samples import SampleSet
    from endec.evaluation.result import Result
    from endec.inference.classifier import Classifier

_DEFAULT_DIRECTORY_NAME = "evaluation"
_ARGUMENT_BY_SETTING = {
    "data.layout": "layout",
    "data.patient_pattern": "patient_pattern",
    "data.skip_unreadable": "skip_unreadable",
    "--allow-import": "allow_import=",
    "--classes": "classes=",
    "--model": "model=",
    "--no-match-patient-ids": "match_patient_ids=False",
    "--out": "out=",
    "--predictions": "predictions=",
    "--robustness": "robustness=True",
    "--trained-on": "trained_on=",
}


def _format_model_name(classifier: "Classifier") -> str:
    """Name a model by its file and its run directory, or by its architecture if it has no file."""
    path = classifier.model.path
    if path is None:
        return f"An uncalibrated {classifier.model.architecture} model"
    directory = path.absolute().parent
    return f"{directory.name}/{path.name}" if (directory / "config.yaml").exists() else path.name


def _read_dataset(argument_name: str, root: str | os.PathLike[str], layout: str, patient_pattern: str) -> "SampleSet":
    """Read the labeled dataset at `root`, the value of `argument_name`."""
    from endec.data.sources import read_labeled_dataset
    from endec.data.sources.mask_conflicts import check_mask_conflicts
    from endec.evaluation.evaluation_arguments import validate_path

    validate_path(argument_name, root)
    dataset = read_labeled_dataset(os.fspath(root), layout, patient_pattern)
    check_mask_conflicts(dataset.table)
    return dataset


def _evaluate_model(
    classifier: "Classifier",
    dataset: "SampleSet",
    fingerprints: "TrainingFingerprints",
    *,
    title: str,
    output_directory: str | os.PathLike[str] | None,
    skip_unreadable: bool,
    with_robustness: bool,
) -> "Result":
    """Evaluate `classifier` on `dataset`, and write the results to a new directory."""
    from endec.data.exclusion import build_exclusion_table
    from endec.data.stored_split import EXCLUSIONS_FILE_NAME
    from endec.evaluation.evaluator import evaluate_classifier
    from endec.evaluation.result import Result
    from endec.io.csv_files import write_table
    from endec.report.run_report import score_and_report

    with open_output_directory(output_directory, _DEFAULT_DIRECTORY_NAME) as directory:
        output, context = evaluate_classifier(
            classifier,
            dataset,
            fingerprints,
            title=title,
            skip_unreadable=skip_unreadable,
            with_robustness=with_robustness,
        )
        write_table(directory / EXCLUSIONS_FILE_NAME, build_exclusion_table(output.samples))
        score_and_report(directory, output, context)
    return Result(directory, load_classifier=lambda: classifier)


def _evaluate_external_predictions(
    csv_path: str,
    dataset: "SampleSet",
    training_set: "SampleSet | None",
    *,
    title: str,
    output_directory: str | os.PathLike[str] | None,
    classes: Sequence[str],
    skip_unreadable: bool,
) -> "Result":
    """Evaluate the predictions in `csv_path` on `dataset`, and write the results to a new directory."""
    from endec.evaluation.external_evaluation import score_external_predictions
    from endec.evaluation.external_result import ExternalPredictionResult
    from endec.report.external_report import write_external_report

    with open_output_directory(output_directory, _DEFAULT_DIRECTORY_NAME) as directory:
        metrics, predictions = score_external_predictions(
            csv_path, dataset, training_set, title=title, classes=classes, skip_unreadable=skip_unreadable
        )
        write_external_report(directory, metrics, predictions)
    return ExternalPredictionResult(directory)


@console.log_to_console()
@use_argument_names(_ARGUMENT_BY_SETTING)
def evaluate(
    data: str | os.PathLike[str],
    model: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    layout: str = "auto",
    patient_pattern: str = "auto",
    robustness: bool = False,
    skip_unreadable: bool = False,
    predictions: "str | os.PathLike[str] | pd.DataFrame | None" = None,
    trained_on: str | os.PathLike[str] | None = None,
    match_patient_ids: bool = True,
    **load_options: Any,
) -> "Result":
    """Evaluate a model, or a CSV file of predictions, on a labeled dataset and write a report.

    The images and the patients that the model was trained or validated on are excluded, and duplicates count once.

    Args:
        data: A directory or zip of class directories, or a CSV manifest.
        model: A `Classifier`, the result of `train`, or an input of `Classifier.load`: a run directory, a model file,
            a checkpoint or a module. The default is the pretrained EnDeC.
        out: A new or empty output directory. By default one is created under runs/.
        layout: For ambiguous directories: `nested`, `class/patient` or `patient/class`.
        patient_pattern: A regular expression that extracts the patient ID from a path, or `auto` or `none`.
        robustness: Also evaluate under noise, blur, contrast changes and rotation.
        skip_unreadable: Exclude unreadable files instead of raising an error.
        predictions: A CSV file or a DataFrame from any framework, to evaluate instead of a model. If it has class
            indices or sigmoid outputs, pass the names as `classes`, a list or a comma-separated string.
        trained_on: A labeled dataset that the model was trained on. For `predictions`, it is needed if `data` lacks
            the training images, and for a model, if its fingerprint file lacks them.
        match_patient_ids: Set it to False if `data` reuses the model's patient IDs for other people.
        **load_options: Options of `Classifier.load`, such as `device`, `allow_import` and `classes`.

    Returns:
        A `Result` with the `metrics`, the `predictions` and the output `folder`.

    Raises:
        InvalidValueError: If an input cannot be read, a label is unknown to the model, every image is excluded,
            `out` is not empty, or an argument is unknown or has no effect.

    Example:
        >>> result = evaluate("data/external", "runs/my-run", robustness=True)
        >>> result.metrics["test"]["accuracy"]
    """
    from endec.evaluation import evaluation_arguments
    from endec.evaluation.evaluator import load_training_fingerprints

    argument_names = list(inspect.signature(evaluate).parameters)[:-1]
    load_options = evaluation_arguments.parse_load_options(load_options, argument_names)
    if predictions is not None and (model is not None or robustness or not match_patient_ids):
        raise InvalidValueError(
            "--predictions replaces the model, so it cannot be combined with --model, --robustness or "
            "--no-match-patient-ids."
        )
    dataset = _read_dataset("data", data, layout, patient_pattern)
    training_set = None if trained_on is None else _read_dataset("trained_on", trained_on, layout, patient_pattern)
    dataset_name = Path(data).absolute().name

    if predictions is not None:
        classes = load_options.pop("classes", ())
        load_options.pop("device", None)  # Scripts pass one device to every command.
        evaluation_arguments.reject_unused_options(load_options, "--predictions replaces the model")
        with evaluation_arguments.open_predictions(predictions) as csv_path:
            return _evaluate_external_predictions(
                csv_path,
                dataset,
                training_set,
                title=f"{Path(csv_path).name} on {dataset_name}",
                output_directory=out,
                classes=classes,
                skip_unreadable=skip_unreadable,
            )

    classifier = evaluation_arguments.resolve_classifier(model, load_options)
    fingerprints = load_training_fingerprints(
        classifier, training_set, match_patient_ids=match_patient_ids, skip_unreadable=skip_unreadable
    )
    return _evaluate_model(
        classifier,
        dataset,
        fingerprints,
        title=f"{_format_model_name(classifier)} on {dataset_name}",
        output_directory=out,
        skip_unreadable=skip_unreadable,
        with_robustness=robustness,
    )


def _run_evaluation(argv: list[str]) -> None:
    """Run `evaluate` with the arguments in `argv`, and print its result."""
    from endec.cli.result_printer import print_result

    with use_config_keys():
        result = evaluate(**vars(parse_evaluate_arguments(argv)))
    print_result(result)
    console.stdout.print(f"Report: {result.report_path}")


def main(argv: list[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return run_command(_run_evaluation, argv)


if __name__ == "__main__":
    sys.exit(main())
