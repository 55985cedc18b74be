"""Construction of the LightningModule from a config."""

import copy
from typing import Any

import torch
from torch import nn

from endec.config import Config
from endec.data.prepared_data import PreparedData
from endec.errors import InvalidValueError
from endec.models import ScanModel
from endec.models.hyperparameters import FINE_TUNING_L2
from endec.runtime import imports
from endec.training.distillation_setup import get_distillation_weight
from endec.training.fine_tuning import load_initial_weights
from endec.training.segmentation_setup import get_segmentation_options, validate_segmentation_setup

_GRAYSCALE_CHANNEL_COUNTS = (1, 3)  # A network with three channels also accepts grayscale.


def create_model(
    config: Config, data: PreparedData, *, resuming: bool, custom_module: nn.Module | None = None
) -> ScanModel:
    """Create the LightningModule for the classes of `data`, with seeded weights or a copy of `custom_module`."""
    network_options = build_network_options(config)
    if "pretrained" in network_options and (resuming or config.init):
        network_options["pretrained"] = False  # Skip the download of weights that are about to be replaced.
    validate_segmentation_setup(config, data)
    torch.manual_seed(config.seed)
    model = ScanModel(
        data.classes,
        architecture=config.model.architecture,
        module=None if custom_module is None else copy.deepcopy(custom_module).train(),
        optimizer=config.optimizer.name_or_target,
        lr=config.optimizer.lr,
        l2=FINE_TUNING_L2 if config.init and config.model.l2 is None else config.model.l2,
        weight_decay=config.optimizer.weight_decay,
        optimizer_options=config.optimizer.options,
        schedule=config.schedule.name_or_target,
        schedule_options=config.schedule.options,
        label_smoothing=config.label_smoothing,
        class_weights=data.compute_class_weights(),
        distillation=get_distillation_weight(config),
        **network_options,
    )
    model.validate_optimizer()
    if config.init and not resuming:
        load_initial_weights(model.net, data.classes, config.init, custom_module)
    return model


def build_network_options(config: Config) -> dict[str, Any]:
    """Build the keyword arguments of the network class."""
    options = config.model.options
    if config.model.architecture == "custom":
        input_channels = options.pop("input_channels", 1)
        options = {"target": config.model.target, "arguments": options, "input_channels": input_channels}
    else:
        _validate_network_options(config.model.architecture, options)
    options |= get_segmentation_options(config)
    if config.data.size:
        options["size"] = config.data.size
    return options


def _validate_network_options(architecture: str, options: dict[str, Any]) -> None:
    """Reject the options of a built-in network that are for Python alone, or that other keys determine in a run."""
    in_channels = options.get("in_channels")
    if in_channels not in (None, *_GRAYSCALE_CHANNEL_COUNTS):
        raise InvalidValueError(
            f"model.in_channels must be 1 or 3 in a run, whose images have one channel, got {in_channels!r}. "
            "For more channels, train the model with a custom data loader in Python."
        )
    reserved_names = sorted(options.keys() & imports.get_signature(ScanModel).parameters.keys())
    if reserved_names:
        raise InvalidValueError(
            f"The {architecture} model has no option {reserved_names[0]!r} in a run. List all keys with --cfg."
        )


def count_parameters(network: nn.Module) -> int:
    """Count the parameters of `network`, including frozen ones."""
    return sum(parameter.numel() for parameter in network.parameters())
