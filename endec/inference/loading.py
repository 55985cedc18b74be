"""Loading a model from any supported source: a model file, a run directory, a Lightning checkpoint or a module."""

import copy
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from torch import nn

from endec.errors import InvalidValueError, MissingFileError
from endec.inference.calibration import Calibration
from endec.inference.model_file import (
    NETWORK_PREFIX,
    SavedModel,
    format_load_error,
    load_model,
    restore_network,
    select_by_prefix,
)
from endec.inference.network_outputs import run_on_blank_image
from endec.migrations.checkpoint_v1 import infer_network_config
from endec.nets import Net, create_network
from endec.nets.base import RGB_CHANNEL_COUNT
from endec.runtime import imports
from endec.runtime.argument_names import use_argument_names
from endec.runtime.class_lists import parse_class_names

_CHECKPOINT_EXTENSION = ".ckpt"
_ARGUMENT_BY_CONFIG_KEY = {"model.input_channels": "input_channels", "data.size": "size"}


@runtime_checkable
class RunResult(Protocol):
    """The result of `train` or `evaluate`, whose class belongs to a later layer."""

    directory: Path

    @property
    def classifier(self) -> Any:
        """The `Classifier` of the trained or evaluated model."""


ModelSource = str | os.PathLike[str] | nn.Module | SavedModel | RunResult | None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a Lightning checkpoint onto the CPU, without running any code that it contains."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # pickle and zipfile raise unrelated exception types.
        raise InvalidValueError(
            f"{path} is truncated or is not a Lightning checkpoint ({type(error).__name__})."
        ) from error


def _validate_channel_count(channel_count: int, network_name: str) -> None:
    """Raise `InvalidValueError` if a network with `channel_count` input channels cannot take a grayscale slice."""
    if channel_count not in (1, RGB_CHANNEL_COUNT):
        raise InvalidValueError(
            f"{network_name} takes {channel_count} input channels, but Classifier reads one grayscale image for each "
            f"slice, which fits only 1 or 3. Call the module directly on tensors of shape (N, {channel_count}, H, W)."
        )


def _create_uncalibrated_model(network: Net, classes: Sequence[str]) -> SavedModel:
    """Move `network` to the CPU in evaluation mode, and pair it with an unfitted calibration."""
    _validate_channel_count(network.in_channels, "This network")
    network.cpu().eval()
    return SavedModel(network.architecture, list(classes), network, Calibration.create_unfitted(network))


def _load_checkpoint_model(path: Path, module: nn.Module | None) -> SavedModel:
    """Load the network of a Lightning checkpoint. `module` replaces the import of a custom network."""
    if not path.exists():
        raise MissingFileError(f"The model {path} does not exist.")
    checkpoint = read_checkpoint(path)
    try:
        hyperparameters = checkpoint["hyper_parameters"]
        weights = select_by_prefix(checkpoint["state_dict"], NETWORK_PREFIX)
        network_config = checkpoint.get("endec") or infer_network_config(weights, hyperparameters)
        classes = hyperparameters["classes"]
        network = restore_network(network_config, classes, weights, module)
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InvalidValueError(
            f"{path} is not a checkpoint of one of endec's LightningModules ({format_load_error(error)}). "
            "Load it into your module, and pass that module: Classifier.load(module, classes=[...])."
        ) from error
    return _create_uncalibrated_model(network, classes)


def _parse_classes(classes: str | Iterable[str]) -> list[str]:
    """Convert comma-separated names, or a sequence of names, to a list of at least two distinct strings."""
    class_names = parse_class_names(classes)
    if len(class_names) < 2 or len(set(class_names)) < len(class_names):
        raise InvalidValueError(
            f'classes must list at least two distinct names, as in classes=["normal", "tumor"], got {classes!r}.'
        )
    return class_names


def _wrap_network(network: Net, classes: list[str], size: int | None) -> SavedModel:
    """Wrap a copy of one of endec's networks, after checking that `classes` and `size` describe it."""
    if size not in (None, network.size):
        raise InvalidValueError(
            f"size={size} does not apply to this network, which was built with size={network.size}."
        )
    model = _create_uncalibrated_model(copy.deepcopy(network), classes)
    class_count = run_on_blank_image(model.net).logits.shape[1]
    if class_count != len(classes):
        raise InvalidValueError(f"classes has {len(classes)} names, but the network predicts {class_count} classes.")
    return model


def _wrap_module(
    module: nn.Module, classes: str | Iterable[str] | None, size: int | None, input_channels: int
) -> SavedModel:
    """Wrap a copy of `module`, so that the original keeps its device and its training mode."""
    if classes is None:
        classes = getattr(module, "classes", None)
    if classes is None:
        raise InvalidValueError(f"Pass classes=[...] to name the outputs of {type(module).__name__}, in their order.")
    class_names = _parse_classes(classes)
    network = getattr(module, "net", module)
    if isinstance(network, Net):
        return _wrap_network(network, class_names, size)
    _validate_channel_count(input_channels, type(module).__name__)
    try:
        custom_network = create_network(
            "custom",
            len(class_names),
            target=imports.get_qualified_name(type(module)),
            module=copy.deepcopy(module),
            size=size,
            input_channels=input_channels,
        )
    except InvalidValueError:
        # A module that fails because of its channel count gets the more specific error.
        channel_counts = (layer.in_channels for layer in module.modules() if isinstance(layer, nn.Conv2d))
        _validate_channel_count(next(channel_counts, 1), type(module).__name__)
        raise
    return _create_uncalibrated_model(custom_network, class_names)


def _validate_source_type(source: object) -> None:
    """Raise `InvalidValueError`, which names the right call, unless `source` is one model."""
    if source is None or isinstance(source, str | os.PathLike | nn.Module | SavedModel | RunResult):
        return
    if isinstance(source, list | tuple | set):
        raise InvalidValueError(
            f"Classifier.load takes one model, got a {type(source).__name__} of {len(source)}. Load each on its own: "
            "[Classifier.load(model) for model in models]. To classify files, use Classifier.load().predict(paths)."
        )
    raise InvalidValueError(
        "The model must be a path, the name of a pretrained model, an nn.Module or the result of train(), "
        f"got a {type(source).__name__}."
    )


@use_argument_names(_ARGUMENT_BY_CONFIG_KEY)
def open_model(
    source: ModelSource,
    *,
    allow_import: imports.TargetNames = (),
    module: nn.Module | None = None,
    classes: str | Iterable[str] | None = None,
    size: int | None = None,
    input_channels: int = 1,
) -> SavedModel:
    """Load a model from `source`.

    Args:
        source: A run directory, a model file, a Lightning checkpoint, an `nn.Module`, the result of `train` or
            `evaluate`, or the name of a pretrained model. None selects the default pretrained model.
        allow_import: The qualified names of the custom classes that a stored model may import.
        module: A custom network, into a copy of which the stored weights are loaded. Nothing is imported then.
        classes: The names of the outputs, as a collection or separated by commas, if `source` is a plain `nn.Module`.
        size: The height and width of its input.
        input_channels: The number of channels of its input.

    Returns:
        The model. It is calibrated only if it was loaded from a model file.

    Raises:
        EndecError: If `source` cannot be loaded, or an argument does not apply to it.
    """
    _validate_source_type(source)
    if isinstance(source, SavedModel):
        return source
    if isinstance(source, nn.Module):
        return _wrap_module(source, classes, size, input_channels)
    if classes is not None or size or input_channels != 1:
        raise InvalidValueError(
            "classes, size and input_channels apply only to a plain nn.Module, not to a stored model."
        )
    if isinstance(source, RunResult):
        if module is None and not allow_import:  # The result knows how to load its custom network.
            return copy.deepcopy(source.classifier.model)
        source = source.directory
    module = copy.deepcopy(module)
    with imports.allow_imports(allow_import):
        if not source:
            return load_model(None, module)
        path = Path(source).expanduser()
        if path.name.endswith(_CHECKPOINT_EXTENSION):
            return _load_checkpoint_model(path, module)
        return load_model(source, module)
