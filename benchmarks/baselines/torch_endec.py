"""EnDeC built from standard PyTorch modules."""

from itertools import pairwise

from torch import nn

_CHANNELS = (3, 32, 32, 64, 64, 128)
_FLATTENED_FEATURES = 128 * 5 * 5
_HIDDEN_UNITS = 256
_CLASS_COUNT = 4


def build_model() -> nn.Module:
    """Build the network for inputs of shape (N, 3, 224, 224)."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(_CHANNELS):
        layers += [nn.Conv2d(in_channels, out_channels, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(_FLATTENED_FEATURES, _HIDDEN_UNITS),
        nn.ReLU(),
        nn.Linear(_HIDDEN_UNITS, _CLASS_COUNT),
    )
