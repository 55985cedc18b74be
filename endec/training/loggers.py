"""The Lightning loggers of a run: TensorBoard, and those of the `logger` config section."""

import os
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger

from endec.config import InstantiableConfig
from endec.evaluation.metrics_schema import EvaluationMetrics
from endec.metrics.classification import flatten_metrics
from endec.runtime import imports
from endec.runtime.telemetry import disable_library_telemetry
from endec.training.confusion_image import draw_confusion_matrix


def create_loggers(section: InstantiableConfig, run_directory: Path) -> list[Logger]:
    """Create the TensorBoard logger, followed by the loggers of `section`."""
    loggers: list[Logger] = [TensorBoardLogger(run_directory, name="tensorboard", version="", default_hp_metric=False)]
    for target_config in imports.list_target_configs(section.target, section.options):
        loggers.append(_create_user_logger(target_config, run_directory))
    return loggers


def _create_user_logger(target_config: dict[str, Any], run_directory: Path) -> Logger:
    """Instantiate the logger of `target_config`, with a default for its output location."""
    disable_library_telemetry()
    logger_class = imports.resolve_target(target_config["_target_"], Logger)
    defaults = {}
    if logger_class is MLFlowLogger:  # All runs share one tracking store, so that MLflow can compare them.
        tracking_uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').absolute()}"
        defaults = {"tracking_uri": tracking_uri, "run_name": run_directory.name}
    elif "save_dir" in imports.get_signature(logger_class).parameters:
        defaults = {"save_dir": str(run_directory)}
    location_arguments = {name: target_config.get(name) or default for name, default in defaults.items()}
    return imports.instantiate_targets(target_config | location_arguments, Logger)


def log_test_metrics(loggers: list[Logger], metrics: EvaluationMetrics) -> None:
    """Log the test metrics to each of `loggers`, and finalize it."""
    test_metrics = {f"test/{name}": value for name, value in flatten_metrics(metrics.test.to_dict()).items()}
    for logger in loggers:
        if isinstance(logger, TensorBoardLogger):
            logger.log_metrics(test_metrics, step=0)
            image = draw_confusion_matrix(metrics.test.confusion, metrics.classes)
            logger.experiment.add_image("test/confusion_matrix", image, dataformats="HWC")
        else:
            logger.log_metrics(test_metrics)
        logger.finalize("success")
        if isinstance(logger, WandbLogger):  # W&B would otherwise log the next run of a sweep into this one.
            logger.experiment.finish()
