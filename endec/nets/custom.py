"""An adapter that gives a custom `nn.Module` the feature maps that Grad-CAM and OOD detection need."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from endec.errors import InvalidValueError
from endec.kernels import disable_fused_kernels
from endec.nets.base import Net
from endec.runtime import imports

_MIN_SALIENCY_MAP_SIZE = 7  # A smaller feature map no longer localizes anything.
_PROBE_BATCH_SIZE = 2


@contextlib.contextmanager
def _register_forward_hooks(layers: Iterable[nn.Module], hook: Callable[..., None]) -> Iterator[None]:
    """Call `hook` after the forward pass of each of `layers`, within the block."""
    handles = [layer.register_forward_hook(hook) for layer in layers]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def _is_feature_map(output: object, batch_size: int) -> bool:
    """Return whether a layer's output is a batch of square feature maps larger than 1 x 1."""
    if not (isinstance(output, Tensor) and output.ndim == 4 and output.is_floating_point()):
        return False
    return output.shape[0] == batch_size and output.shape[2] == output.shape[3] > 1


def _instantiate_module(target: str | None, num_classes: int, arguments: dict[str, Any]) -> nn.Module:
    """Import the class `target` and call it with `num_classes` and `arguments`."""
    if not target:
        raise InvalidValueError("model=custom needs the name of your class, as in model._target_=mynet.Small.")
    if target.startswith("endec."):  # These have options that download weights, which a model file must not trigger.
        raise InvalidValueError(
            f"{target} is one of endec's own networks, which are chosen by name, as in model=endec."
        )
    cls = imports.resolve_target(target, nn.Module)
    module = imports.call_with_validation(cls, num_classes=num_classes, **arguments)
    if not isinstance(module, nn.Module):
        raise InvalidValueError(f"{target} must return an nn.Module, got a {type(module).__name__}.")
    return module


class CustomNet(Net):
    """A wrapper around a user's module, whose feature maps are captured with forward hooks.

    Args:
        num_classes: The number of classes.
        target: The dotted name of the module's class, which is called with `num_classes` and `arguments`.
        arguments: Further keyword arguments of that class.
        module: An existing module. If it is given, `target` is not imported.
        input_channels: 1, or 3 for a module that expects RGB.
        size: The input size, 224 by default.
    """

    architecture = "custom"
    size = 224
    training_options = ("module",)

    def __init__(
        self,
        num_classes: int = 4,
        *,
        target: str | None = None,
        arguments: dict[str, Any] | None = None,
        module: nn.Module | None = None,
        input_channels: int = 1,
        size: int | None = None,
    ) -> None:
        super().__init__()
        if input_channels not in (1, 3):
            raise InvalidValueError(f"model.input_channels must be 1 or 3, got {input_channels}.")
        self.module = _instantiate_module(target, num_classes, arguments or {}) if module is None else module
        self.input_channels = input_channels
        self.size = size or self.size
        logits, feature_maps, called_layer_names = self._probe_module()
        self._validate_logits(logits, num_classes)
        self.head = called_layer_names[-1] if called_layer_names else "module"
        map_sizes = [feature_map.shape[-1] for feature_map in feature_maps]
        usable_indices = [index for index, map_size in enumerate(map_sizes) if map_size >= _MIN_SALIENCY_MAP_SIZE]
        self.saliency_map_index = max(usable_indices, default=0)

    def _probe_module(self) -> tuple[Any, list[Tensor], list[str]]:
        """Run the module once. Return its output, its feature maps, and its layers with parameters in call order."""
        shape = (_PROBE_BATCH_SIZE, self.input_channels, self.size, self.size)
        layer_names = {layer: name for name, layer in self.named_modules() if list(layer.parameters(recurse=False))}
        training_modes = {layer: layer.training for layer in self.modules()}
        called_layer_names = []

        def record_call(layer: nn.Module, inputs: Any, output: Any) -> None:
            called_layer_names.append(layer_names[layer])

        try:
            with torch.no_grad(), disable_fused_kernels(), _register_forward_hooks(layer_names, record_call):
                logits, feature_maps = self.eval().cpu().forward_intermediates(torch.zeros(shape))
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            raise InvalidValueError(
                f"{type(self.module).__name__} fails on images of shape {shape}: {error}\n"
                "For three channels set model.input_channels=3, and for another size data.size=N "
                "(input_channels= and size= outside training)."
            ) from error
        finally:
            for layer, mode in training_modes.items():
                layer.training = mode
        return logits, feature_maps, called_layer_names

    def _validate_logits(self, logits: object, num_classes: int) -> None:
        """Reject any output other than one logit for each class, or one sigmoid logit for two classes."""
        valid_shapes = [(_PROBE_BATCH_SIZE, num_classes)]
        if num_classes == 2:
            valid_shapes.append((_PROBE_BATCH_SIZE, 1))
        actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        if actual not in valid_shapes:
            module_name = type(self.module).__name__
            raise InvalidValueError(
                f"{module_name} must return logits of shape {valid_shapes[0]} for 2 images, got {actual}."
            )

    def _prepare_input(self, x: Tensor) -> Tensor:
        """Convert the images to floats with `input_channels` channels."""
        x = self.validate_input(x)
        if self.input_channels == 3:
            return x.expand(-1, 3, -1, -1).contiguous()
        return x if x.shape[1] == 1 else x.mean(1, keepdim=True)

    def forward(self, x: Tensor) -> Tensor:
        """Return the module's logits, without capturing feature maps."""
        return self.module(self._prepare_input(x))

    def forward_intermediates(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logits and the last feature map of each size, largest first, or else the input itself."""
        x = self._prepare_input(x)
        feature_map_by_size = {}

        def record_feature_map(layer: nn.Module, inputs: Any, output: Any) -> None:
            if _is_feature_map(output, x.shape[0]):
                feature_map_by_size[int(output.shape[3])] = output

        with _register_forward_hooks(self.module.modules(), record_feature_map):
            logits = self.module(x.clone())  # The module may modify its input in place.
        feature_maps = [feature_map_by_size[map_size] for map_size in sorted(feature_map_by_size, reverse=True)]
        return logits, feature_maps or [x]

    def blocks(self, x: Tensor) -> list[Tensor]:
        """Return the captured feature maps."""
        _, feature_maps = self.forward_intermediates(x)
        return feature_maps

    def add_segmentation_head(self, num_classes: int, normal_index: int | None) -> None:
        """Raise `InvalidValueError`, as the geometry of a custom network's feature maps is unknown."""
        raise InvalidValueError("model.outline works with endec's own networks and timm's, not with a custom one.")
