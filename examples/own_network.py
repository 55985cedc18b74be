"""Compare a custom network with EnDeC on one split that keeps duplicates and patients together.

python examples/own_network.py                                  # On synthetic phantoms, offline.
python examples/own_network.py data=folder data.root=scans/     # With any overrides of endec.train.
"""

import sys
from itertools import pairwise

from torch import Tensor, nn

from endec.train import train


class Small(nn.Module):
    """A CNN with three strided convolutions, global max pooling and a linear classifier."""

    def __init__(self, num_classes: int, width: int = 16) -> None:
        """Build the layers, with `width` channels in the first convolution."""
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise([1, width, 2 * width, 4 * width]):
            layers.append(nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1))
            layers.append(nn.BatchNorm2d(out_channels))
            layers.append(nn.ReLU())
        self.features = nn.Sequential(*layers)
        self.head = nn.Linear(4 * width, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        """Map images in [0, 1] of shape (N, 1, H, W) to logits of shape (N, num_classes)."""
        return self.head(self.features(x).amax((2, 3)))


if __name__ == "__main__":
    overrides = sys.argv[1:] or ["experiment=demo"]
    endec_result = train(*overrides)
    custom_network = Small(num_classes=len(endec_result.metrics["classes"]))
    custom_result = train(*overrides, "data.size=96", "optimizer=adamw", model=custom_network)
    print(f"\nEnDeC\n{endec_result}\n\nSmall\n{custom_result}")
