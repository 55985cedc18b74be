"""What TensorBoard shows of a run, beside the scalars that the LightningModule logs.

TensorBoard overlays the series that have one tag in different directories, sorts the groups of tags by name, and
expands the first two. So each split has its own directory, and the groups are numbered.
"""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams as create_hparams_summaries
from torchvision.utils import make_grid

from endec.config import Config
from endec.data.batch import get_images
from endec.nets import Net
from endec.training.confusion_image import draw_confusion_matrix
from endec.training.epoch_history import EpochRecord
from endec.training.hyperparameter_logging import collect_hyperparameters

logger = logging.getLogger(__name__)

_SPLITS = ("train", "val")
_OVERVIEW_GROUP = "1_overview"
_OVERVIEW_METRICS = ("loss", "accuracy", "dice")
_CLASS_METRIC_GROUPS = {"recall": "2_recall", "precision": "3_precision", "f1": "4_f1", "auroc": "5_auroc"}
_LEARNING_RATE_TAG = "6_optimizer/learning_rate"
_CONFUSION_MATRIX_TAG = "7_confusion_matrix"
_SELECTED_EPOCH_KEYS = ("val_accuracy", "val_loss", "epoch")
_SELECTED_EPOCH_GROUP = "best"  # As in metrics.json. It sorts first among the metric columns of the HParams table.
_MAX_LOGGED_IMAGE_COUNT = 32


def _log_graph(writer: Any, network: Net) -> None:
    """Trace a copy of `network` and log its graph. A custom network that cannot be traced has no graph."""
    network = copy.deepcopy(network).cpu().float()
    for layer in network.children():
        layer.register_forward_hook(lambda *_: None)  # A layer with a hook is not fused, so the graph shows its name.
    try:
        # torch prints the errors of a failed trace, and warns about every shape check.
        with (
            torch.random.fork_rng(devices=[]),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            writer.add_graph(network, network.create_example_input())
    except Exception as error:
        logger.debug("The network's graph was not logged: %s", error)


def _build_split_scalars(results: Mapping[str, Any]) -> dict[str, float]:
    """Return one split's metrics by tag, without those that are undefined."""
    scalars = {f"{_OVERVIEW_GROUP}/{name}": results.get(name) for name in _OVERVIEW_METRICS}
    for metric_name, group in _CLASS_METRIC_GROUPS.items():
        for class_name, class_metrics in results["per_class"].items():
            scalars[f"{group}/{class_name}"] = class_metrics[metric_name]
    return {tag: value for tag, value in scalars.items() if value is not None}


class Dashboard(Callback):
    """A callback that logs the hyperparameters, the graph, the first batch, and each epoch's charts."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._split_writers: dict[str, SummaryWriter] = {}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Log the hyperparameters to every logger, and the graph to TensorBoard."""
        if not trainer.is_global_zero or trainer.fast_dev_run:
            return
        hyperparameters = collect_hyperparameters(self.config, pl_module, trainer)
        tensorboard_logger, *other_loggers = trainer.loggers
        for other_logger in other_loggers:
            other_logger.log_hyperparams(hyperparameters)
        writer = tensorboard_logger.experiment
        # Without the experiment summary that `add_hparams` writes, TensorBoard takes the table's columns from all runs,
        # and shows first those that differ.
        _, session_start, _ = create_hparams_summaries(hyperparameters, {})
        writer.file_writer.add_summary(session_start)
        if trainer.global_step == 0:
            _log_graph(writer, pl_module.net)
        writer.flush()
        self._split_writers = {split: SummaryWriter(Path(writer.log_dir, split)) for split in _SPLITS}

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        """Log the images of the run's first batch as a grid."""
        if batch_idx == 0 and trainer.global_step == 0 and self._split_writers:
            images = get_images(batch)[:_MAX_LOGGED_IMAGE_COUNT]
            trainer.logger.experiment.add_image("train/augmented_samples", make_grid(images.cpu()), 0)

    def log_epoch(self, trainer: Any, record: EpochRecord, selected_record: Mapping[str, Any]) -> None:
        """Log the epoch of `record`, and the validation metrics of the epoch that would become the model."""
        if not self._split_writers:
            return
        epoch = record["epoch"]
        model = trainer.lightning_module
        self._split_writers["train"].add_scalar(_LEARNING_RATE_TAG, record["learning_rate"], epoch)
        for split, writer in self._split_writers.items():
            results = model.epoch_results.get(split)
            if results is None:  # The epoch was not validated.
                continue
            for tag, value in _build_split_scalars(results).items():
                writer.add_scalar(tag, value, epoch)
            if split == "val":
                image = draw_confusion_matrix(results["confusion"], model.classes)
                writer.add_image(_CONFUSION_MATRIX_TAG, image, epoch, dataformats="HWC")
        run_writer = trainer.logger.experiment
        if selected_record["val_loss"] is not None:
            for key in _SELECTED_EPOCH_KEYS:
                run_writer.add_scalar(f"{_SELECTED_EPOCH_GROUP}/{key}", selected_record[key], epoch)

    def _close_writers(self) -> None:
        """Write the pending events of both splits, and close their files."""
        for writer in self._split_writers.values():
            writer.close()
        self._split_writers = {}

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        """Close the event files."""
        self._close_writers()

    def on_exception(self, *args: Any) -> None:
        """Close the event files."""
        self._close_writers()
