"""The steps after the last epoch: calibrate on the validation split, save the model, test it once, and report."""

from functools import partial
from pathlib import Path

import pandas as pd
from lightning.pytorch import Trainer

from endec.config import Config
from endec.data.duplicates.training_fingerprints import TrainingFingerprints, get_fingerprints_path
from endec.data.exclusion import select_included
from endec.data.prepared_data import PreparedData
from endec.errors import InvalidValueError
from endec.evaluation.evaluation_output import EvaluationOutput
from endec.evaluation.leakage import count_leaks, describe_split
from endec.evaluation.metrics_schema import METRICS_FILE_NAME, EvaluationContext, TrainingSummary
from endec.evaluation.result import Result
from endec.inference.classifier import Classifier
from endec.inference.loading import read_checkpoint
from endec.inference.model_file import MODEL_FILE_NAME, SavedModel, save_model
from endec.io.csv_files import write_table
from endec.models import ScanModel
from endec.report.run_report import score_and_report
from endec.training.calibration_fitting import calibrate_network
from endec.training.checkpointer import Checkpointer
from endec.training.epoch_history import EpochRecord
from endec.training.fine_tuning_scores import add_fine_tuning_scores
from endec.training.loggers import log_test_metrics
from endec.training.model_factory import count_parameters
from endec.training.run_context import RunContext


def finalize_run(
    run: RunContext,
    model: ScanModel,
    data: PreparedData,
    trainer: Trainer,
    checkpointer: Checkpointer,
    pretraining_fingerprints: TrainingFingerprints,
) -> None:
    """Write the model, the history, the test metrics and the report of `run`, unless they are up to date."""
    config = run.config
    checkpointer.restore_state()  # With multiple devices, training ran in spawned processes.
    if not checkpointer.history:
        raise InvalidValueError("No model was trained, because the trainer configuration allows no training step.")
    if _is_finalized(run.directory, len(checkpointer.history)):
        return

    selected_epoch, checkpoint_path = checkpointer.select_epoch()
    model.load_state_dict(read_checkpoint(checkpoint_path)["state_dict"])
    device = trainer.strategy.root_device
    calibration = calibrate_network(model.net.to(device).eval(), data, config)

    model_path = run.directory / MODEL_FILE_NAME
    saved_model = SavedModel(model.architecture, data.classes, model.net, calibration, data.is_synthetic)
    fingerprints = pretraining_fingerprints | _compute_training_fingerprints(data)
    fingerprints.save(get_fingerprints_path(model_path))
    save_model(model_path, saved_model)
    history = pd.DataFrame(checkpointer.history)
    write_table(run.directory / "history.csv", history)

    classifier = Classifier(saved_model, device)
    output = EvaluationOutput.from_classifier(classifier, data.samples, data.image_cache, data.classes)
    leakage = count_leaks(data, output.predictions, pretraining_fingerprints)
    context = EvaluationContext(
        title=_format_run_title(config),
        split_description=describe_split(data, leakage),
        is_synthetic=data.is_synthetic,
        messages=list(data.messages),
        leakage=leakage,
        calibration=calibration.to_dict(),
        training=_summarize_training(history, selected_epoch, model, data),
    )
    context = add_fine_tuning_scores(context, run.directory, classifier, data)
    score_and_report(run.directory, output, context, on_scored=partial(log_test_metrics, trainer.loggers))


def _is_finalized(run_directory: Path, epoch_count: int) -> bool:
    """Return whether `run_directory` already contains the test metrics of a run of `epoch_count` epochs."""
    if not (run_directory / METRICS_FILE_NAME).exists():
        return False
    training = Result(run_directory).parsed_metrics.training
    return training is not None and training.epoch_count == epoch_count


def _compute_training_fingerprints(data: PreparedData) -> TrainingFingerprints:
    """Compute the fingerprints of the training images and of the validation images, which select the weights."""
    samples = select_included(data.samples)
    return TrainingFingerprints.from_samples(samples[samples.split != "test"], data.image_cache)


def _format_run_title(config: Config) -> str:
    """Format the report's title, such as "endec with adamax on crystal_clean"."""
    dataset_name = config.data.source
    if config.data.root and config.data.source in ("folder", "manifest"):
        dataset_name = Path(config.data.root).name
    network_name = config.model.target or config.model.options.get("name", config.model.architecture)
    return f"{network_name} with {config.optimizer.name_or_target} on {dataset_name}"


def _summarize_training(
    history: pd.DataFrame, selected_epoch: EpochRecord, model: ScanModel, data: PreparedData
) -> TrainingSummary:
    """Summarize the duration, the selected epoch, the split sizes and the network size for metrics.json."""
    return TrainingSummary(
        epoch_count=len(history),
        selected_epoch=dict(selected_epoch),
        seconds=history.seconds.sum(),
        cpu_seconds=history.cpu_seconds.sum(),
        image_counts=select_included(data.samples).split.value_counts().to_dict(),
        parameter_count=count_parameters(model.net),
    )
