"""The networks by architecture name, and their construction from validated options."""

import inspect
from collections.abc import Mapping
from typing import Any

from endec.errors import InvalidValueError, validate_choice
from endec.nets.backbone import TimmNet
from endec.nets.base import Net
from endec.nets.binary import MultilayerNet, MultilayerWideNet, StandardNet
from endec.nets.custom import CustomNet
from endec.nets.endec import EnDeCNet
from endec.nets.resnet import ResNet

NETWORK_CLASSES: dict[str, type[Net]] = {
    cls.architecture: cls
    for cls in (EnDeCNet, StandardNet, MultilayerNet, MultilayerWideNet, ResNet, TimmNet, CustomNet)
}
_ACCEPTED_TYPES: dict[Any, tuple[type, ...]] = {bool: (bool,), int: (int,), float: (float, int), str: (str,)}


def get_network_class(architecture: str) -> type[Net]:
    """Return the network class that is registered as `architecture`."""
    validate_choice("model.architecture", architecture, NETWORK_CLASSES)
    return NETWORK_CLASSES[architecture]


def _get_option_parameters(cls: type[Net]) -> dict[str, inspect.Parameter]:
    """Return the options of a network class, which are the keyword-only parameters of its constructor."""
    parameters = inspect.signature(cls).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY}


def get_input_size(architecture: str, options: Mapping[str, Any]) -> int:
    """Return the height and width, in pixels, of the images that the network takes with these `options`."""
    cls = get_network_class(architecture)
    size = options.get("size") or cls.get_default_size(options)
    if "size" not in _get_option_parameters(cls) and size != cls.size:
        raise InvalidValueError(
            f"data.size cannot be {size}: the {architecture} model takes only {cls.size} pixels a side."
        )
    return size


def _validate_options(cls: type[Net], options: Mapping[str, Any]) -> None:
    """Raise `InvalidValueError` for an option that `cls` lacks, or whose value has the wrong scalar type."""
    parameters = _get_option_parameters(cls)
    for name, value in options.items():
        if name not in parameters:
            raise InvalidValueError(f"The {cls.architecture} model has no option {name!r}.")
        expected_type = parameters[name].annotation
        if expected_type in _ACCEPTED_TYPES and type(value) not in _ACCEPTED_TYPES[expected_type]:
            raise InvalidValueError(f"model.{name} should be of type {expected_type.__name__}, not {value!r}.")


def create_network(
    architecture: str, num_classes: int, *, outline: bool = False, normal_index: int | None = None, **options: Any
) -> Net:
    """Create a network, and record in its `options` what a model file needs to create it again.

    Args:
        architecture: A key of `NETWORK_CLASSES`.
        num_classes: The number of classes.
        outline: Whether to add a segmentation head.
        normal_index: The index of the class `normal`, if there is one. Only the segmentation head uses it.
        **options: Keyword arguments of the network class.
    """
    cls: Any = get_network_class(architecture)
    if get_input_size(architecture, options) == cls.get_default_size(options):
        options.pop("size", None)
    _validate_options(cls, options)
    network = cls(num_classes, **options)
    defaults = {name: parameter.default for name, parameter in _get_option_parameters(cls).items()}
    network.options = {
        name: value
        for name, value in (defaults | options).items()
        if value is not None and name not in cls.training_options
    }
    if outline:
        network.add_segmentation_head(num_classes, normal_index)
        network.options["outline"] = True
    return network
