"""Initialization of a network from the saved model that `init=` names."""

import copy
from typing import Any

from torch import nn

from endec.errors import InvalidValueError
from endec.inference.model_file import SavedModel, load_model, resolve_model_path
from endec.models.weight_transfer import transfer_weights
from endec.nets import Net

_CONFIG_KEY_BY_NETWORK_OPTION = {"size": "data.size", "target": "model._target_"}


def load_initial_model(init: str, architecture: str, custom_module: nn.Module | None) -> SavedModel:
    """Load the model that `init` names, where `packaged` is the pretrained model of `architecture`."""
    return load_model(resolve_model_path(init, architecture), copy.deepcopy(custom_module))


def load_initial_weights(network: Net, classes: list[str], init: str, custom_module: nn.Module | None) -> None:
    """Load the weights of the model `init` into `network`, except the output layers if `classes` differ from its own.

    Raises:
        InvalidValueError: If `init` has another architecture or other network options.
    """
    saved_model = load_initial_model(init, network.architecture, custom_module)
    saved_network = saved_model.net
    if saved_model.architecture != network.architecture or _get_options(saved_network) != _get_options(network):
        raise InvalidValueError(
            f"init={init} has a different architecture or different network options. "
            f"Use {_format_network_overrides(saved_model)}"
        )
    transfer_weights(saved_model, network, classes)


def _get_options(network: Net) -> dict[str, Any]:
    """Return the options that must match `init`: all but the segmentation head, which may be added or removed."""
    return {name: value for name, value in network.options.items() if name != "outline"}


def _format_network_overrides(saved_model: SavedModel) -> str:
    """Format the overrides that select the architecture and the options of `saved_model`."""
    options = _get_options(saved_model.net)
    custom_arguments = options.pop("arguments", {})
    overrides = [f"model={saved_model.architecture}"]
    for name, value in options.items():
        key = _CONFIG_KEY_BY_NETWORK_OPTION.get(name, f"model.{name}")
        overrides.append(_format_override(key, value))
    for name, value in custom_arguments.items():
        overrides.append(_format_override(f"+model.{name}", value))
    return " ".join(overrides)


def _format_override(key: str, value: Any) -> str:
    """Format `key=value`, with booleans in Hydra's lowercase spelling."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return f"{key}={text}"
