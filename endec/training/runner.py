"""One training run, from its config to a complete run directory."""

import logging
from collections.abc import Callable

from lightning.pytorch import Trainer

from endec.data.augment import AugmentationPipeline
from endec.data.exclusion import count_exclusions
from endec.data.prepared_data import PreparedData
from endec.data.stored_split import write_split
from endec.labels import SPLITS
from endec.models import ScanModel
from endec.training import cluster
from endec.training.checkpointer import Checkpointer
from endec.training.fit import fit_model
from endec.training.model_factory import count_parameters, create_model
from endec.training.run_context import RunContext
from endec.training.run_directory import CHECKPOINT_DIRECTORY_NAME
from endec.training.run_extensions import RunExtensions
from endec.training.trainer_factory import create_trainer

logger = logging.getLogger(__name__)

_AUGMENTATION_CHECK_IMAGE_COUNT = 8


def train_single_run(run: RunContext, *, on_start: Callable[[], None] | None = None) -> PreparedData:
    """Train or resume `run`, test its model, and return the data that it used.

    Args:
        run: The run.
        on_start: Called on rank zero once the config and the data are validated. No file is written before that.
    """
    config = run.config
    checkpointer = Checkpointer(run.directory / CHECKPOINT_DIRECTORY_NAME, config.patience, config.keep)
    checkpointer.restore_state()
    trainer = create_trainer(config, run.directory, checkpointer)
    augmentation = AugmentationPipeline(**config.augment.to_dict())
    extensions = RunExtensions(run, trainer, checkpointer)

    data = extensions.prepare_data()
    _validate_augmentation(augmentation, data)
    model = create_model(config, data, resuming=bool(checkpointer.history), custom_module=run.custom_module)

    if cluster.is_global_rank_zero():
        if on_start:
            on_start()
        extensions.save_initial_state(data)
        write_split(run.directory, data.stored_samples)

    if checkpointer.has_epochs_left(trainer):
        data_module = extensions.create_data_module(data, augmentation, train_single_run)
        if cluster.is_global_rank_zero():
            _log_run_summary(data, model, trainer)
        fit_model(trainer, model, data_module, checkpointer.last_checkpoint_path, config.trainer.compile)

    if cluster.is_global_rank_zero():
        extensions.finalize_run(model, data)
    return data


def _validate_augmentation(augmentation: AugmentationPipeline, data: PreparedData) -> None:
    """Raise `EndecError` if `augmentation` does not support the classes or the first training images of `data`."""
    row_indices = data.get_split_indices("train")[:_AUGMENTATION_CHECK_IMAGE_COUNT]
    augmentation.validate_data(data.image_cache.pixels[row_indices], data.classes)


def _log_run_summary(data: PreparedData, model: ScanModel, trainer: Trainer) -> None:
    """Log the split sizes, the excluded samples, the network and the devices."""
    split_sizes = " / ".join(f"{len(data.get_split_indices(split)):,}" for split in SPLITS)
    noun = "synthetic images" if data.is_synthetic else "images"
    logger.info("%s %s for training / validation / test; classes: %s", split_sizes, noun, ", ".join(data.classes))
    for message in data.messages:
        logger.info("  %s", message)
    for reason, sample_count in count_exclusions(data.samples).items():
        logger.info("  excluded %s: %s", f"{sample_count:,}", reason.description)
    network_name = model.net.options.get("target", model.architecture)
    devices = f"{trainer.world_size} x {trainer.strategy.root_device.type}, {trainer.precision}"
    logger.info("%s, %s parameters, on %s", network_name, f"{count_parameters(model.net):,}", devices)
