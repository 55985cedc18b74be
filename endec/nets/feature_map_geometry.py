"""The position of a feature map relative to the input image."""

from typing import NamedTuple, Self


class FeatureMapGeometry(NamedTuple):
    """Location i of the feature map is centered on the input pixel `offset + i * stride`, along both axes."""

    offset: float
    stride: float

    @classmethod
    def from_stride(cls, stride: float) -> Self:
        """Return the geometry of a feature map whose locations tile the image, as those of pooling do."""
        return cls((stride - 1) / 2, stride)
