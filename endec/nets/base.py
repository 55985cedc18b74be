"""The base class of all networks, and helpers for building them."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from endec.errors import InvalidValueError
from endec.kernels import disable_fused_kernels
from endec.nets.feature_map_geometry import FeatureMapGeometry
from endec.nets.segmentation_head import SegmentationHead, SegmentationOutput

UINT8_MAX = 255
RGB_CHANNEL_COUNT = 3


class Net(nn.Module):
    """A network that maps images of shape (N, in_channels, size, size), as floats in [0, 1] or as uint8, to logits.

    A subclass sets `architecture`, `size` and `head`, and implements `blocks` and `forward_head`. The keyword-only
    arguments of its constructor are its options.

    Attributes:
        architecture: The name under which the class is registered and stored.
        size: The height and width of the input, in pixels.
        in_channels: The channels of the input. A network with three also accepts grayscale.
        head: The name of the layer whose shape depends on the number of classes.
        options: The options that a model file stores beside the weights. `create_network` sets them.
        training_options: The options that only affect training, and that a model file therefore omits.
        is_binary: Whether a run trains the network on tumor against normal.
        regularized_layers: The layers whose kernels carry the L2 penalty.
        saliency_map_index: The feature map that Grad-CAM uses. Later maps are too coarse.
        supports_patches: Whether the network accepts images smaller than `size` in training mode.
        has_pooled_blocks: Whether each block is one convolution with ReLU and 2 x 2 max pooling.

    Example:
        >>> from endec.nets import create_network
        >>> create_network("endec", num_classes=4)(torch.rand(2, 3, 224, 224)).shape
        torch.Size([2, 4])
    """

    architecture: ClassVar[str]
    size: int
    in_channels: int = RGB_CHANNEL_COUNT
    head: str
    options: dict[str, Any]
    training_options: ClassVar[tuple[str, ...]] = ("dropout", "freeze", "pretrained")
    is_binary: ClassVar[bool] = False
    regularized_layers: ClassVar[tuple[str, ...]] = ()
    saliency_map_index: int = 2
    supports_patches: ClassVar[bool] = False
    has_pooled_blocks: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        self.outline: SegmentationHead | None = None  # The attribute name is the prefix of stored tensors.

    @classmethod
    def get_default_size(cls, options: Mapping[str, Any]) -> int:
        """Return the input size that the network has when `options` hold no `size`."""
        return cls.size

    def blocks(self, x: Tensor) -> list[Tensor]:
        """Return the (N, C, H, W) output of each block, for validated float images."""
        raise NotImplementedError

    def forward_head(self, features: Tensor) -> Tensor:
        """Return the logits for the output of `forward_features`."""
        raise NotImplementedError

    @property
    def _channel_counts(self) -> tuple[int, ...]:
        """The numbers of input channels that the network accepts."""
        return (1, RGB_CHANNEL_COUNT) if self.in_channels == RGB_CHANNEL_COUNT else (self.in_channels,)

    def create_example_input(self) -> Tensor:
        """Return a batch of one black image on the CPU, with the fewest channels that the network accepts."""
        return torch.zeros(1, self._channel_counts[0], self.size, self.size)

    def validate_input(self, x: Tensor) -> Tensor:
        """Check the shape of the images, and convert uint8 images to floats in [0, 1]."""
        size = x.shape[-1] if self.supports_patches and self.training else self.size
        if x.ndim != 4 or x.shape[1] not in self._channel_counts or x.shape[2:] != (size, size):
            channels = " or ".join(map(str, self._channel_counts))
            expected_shape = f"(N, {channels}, {self.size}, {self.size})"
            raise InvalidValueError(f"Expected images of shape {expected_shape}, got {tuple(x.shape)}.")
        return x.float().div_(UINT8_MAX) if x.dtype == torch.uint8 else x

    def forward_feature_maps(self, x: Tensor) -> list[Tensor]:
        """Return the (N, C, H, W) output of each block."""
        return self.blocks(self.validate_input(x))

    def forward_features(self, x: Tensor) -> Tensor:
        """Return the (N, C, H, W) output of the last block."""
        return self.forward_feature_maps(x)[-1]

    def forward_embedding(self, x: Tensor) -> Tensor:
        """Return the (N, C) global average of the last block's output."""
        return self.forward_features(x).mean((2, 3))

    def forward_intermediates(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logits and the output of each block."""
        feature_maps = self.forward_feature_maps(x)
        if self.segmentation_head is None:
            return self.forward_head(feature_maps[-1]), feature_maps
        return self.segmentation_head(feature_maps, x.shape[-1]).logits, feature_maps

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits, of shape (N, num_classes), or (N, 1) for a network with a sigmoid output."""
        logits, _ = self.forward_intermediates(x)
        return logits

    def optimize_for_inference(self) -> Self:
        """Return a network with the same outputs that may be faster, as it assumes that the weights stay constant."""
        return self

    def get_feature_map_geometry(self, map_size: int) -> FeatureMapGeometry:
        """Return where the locations of the feature map with height and width `map_size` lie in the input."""
        return FeatureMapGeometry.from_stride(self.size / map_size)

    @property
    def segmentation_head(self) -> SegmentationHead | None:
        """The optional segmentation head, which computes the logits in place of `forward_head`."""
        return self.outline

    @property
    def has_segmentation_head(self) -> bool:
        """Whether the network has a segmentation head."""
        return self.segmentation_head is not None

    def add_segmentation_head(self, num_classes: int, normal_index: int | None) -> None:
        """Add a segmentation head that fits the network's feature maps."""
        with torch.no_grad(), disable_fused_kernels():
            feature_maps = self.eval().forward_feature_maps(self.create_example_input())
        channel_counts = [feature_map.shape[1] for feature_map in feature_maps]
        geometries = [self.get_feature_map_geometry(feature_map.shape[-1]) for feature_map in feature_maps]
        self.outline = SegmentationHead(channel_counts, geometries, num_classes, normal_index)
        self.train()

    def forward_segmentation(self, x: Tensor) -> tuple[SegmentationOutput, list[Tensor]]:
        """Return all outputs of the segmentation head, and the output of each block."""
        if self.segmentation_head is None:
            raise InvalidValueError("This network has no segmentation head. Train it with model.outline=true.")
        feature_maps = self.forward_feature_maps(x)
        return self.segmentation_head(feature_maps, x.shape[-1]), feature_maps


def to_class_logits(logits: Tensor) -> Tensor:
    """Convert a sigmoid logit z to the class logits (0, z), whose softmax is that sigmoid. Others are unchanged."""
    return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def validate_dropout(dropout: float) -> float:
    """Return `dropout`, or raise `InvalidValueError` if it is not a valid probability."""
    if not 0 <= dropout < 1:
        raise InvalidValueError(f"model.dropout must be at least 0 and less than 1, got {dropout}.")
    return dropout


def validate_in_channels(in_channels: int | None) -> int:
    """Return `in_channels`, which is 3 by default, or raise `InvalidValueError` if it is not a positive integer."""
    if in_channels is None:
        return RGB_CHANNEL_COUNT
    if type(in_channels) is not int or in_channels < 1:
        raise InvalidValueError(f"model.in_channels must be a positive integer, got {in_channels!r}.")
    return in_channels


def flatten_channels_last(features: Tensor) -> Tensor:
    """Flatten (N, C, H, W) features in the order H, W, C, which is Keras's order and the blocks' memory layout."""
    return features.permute(0, 2, 3, 1).flatten(1)


def init_keras_weights(network: nn.Module) -> None:
    """Initialize convolutional and linear layers as Keras does: Glorot-uniform kernels and zero biases."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
