"""The decoded values of a mask, and the rules that divide them into foreground and background."""

from dataclasses import dataclass

import numpy as np

from endec.io.geometry import VolumeGeometry

_MAX_LABEL_COUNT = 8  # including the background
# Values that reach this are either a few labels, such as 0 and 255, or fractions that were scaled to integers.
_MIN_SCALED_MAXIMUM = 64
_UINT8_MAX = 255
_MAX_OVERSHOOT_RATIO = 1.5  # of spline interpolation
_INTERMEDIATE_RANGE = (0.1, 0.9)  # relative to the full scale
# An image has intermediate values in this fraction of its voxels, and this many times as often as higher values.
_MIN_IMAGE_INTERMEDIATE_FRACTION = 0.05
_MIN_IMAGE_INTERMEDIATE_RATIO = 8
_PARTITION_TOLERANCE = 0.02
_PLATEAU_SIZE = (5, 5, 1)
_MAX_COMPRESSION_NOISE = 32
_MAX_LOWER_LABEL_RATIO = 0.75  # a plateau closer to the maximum is the same label with ringing artifacts


@dataclass(frozen=True)
class LabelMap:
    """A decoded mask.

    Attributes:
        values: Labels or fractions, indexed (x, y, z), in which 0 is the background.
        geometry: The grid of `values`.
        is_lossy: Whether compression has added noise to `values`.
    """

    values: np.ndarray
    geometry: VolumeGeometry
    is_lossy: bool = False

    def to_foreground(self) -> np.ndarray:
        """Select every label, or the fractions of at least one half; raise `ValueError` if the values are an image."""
        full_scale = self._find_full_scale()
        if full_scale is None:
            return self.values > 0 if self.values.max() > 0 else self.values != 0
        intermediate_count, high_count = self._count_graded_values(full_scale)
        min_image_count = max(
            _MIN_IMAGE_INTERMEDIATE_FRACTION * self.values.size, _MIN_IMAGE_INTERMEDIATE_RATIO * high_count
        )
        if full_scale >= _MIN_SCALED_MAXIMUM and intermediate_count > min_image_count:
            raise ValueError("the file has the continuous intensities of an image or overlay, not the labels of a mask")
        if self.is_lossy:
            full_scale = _find_lowest_label(self.values, full_scale)
        return self.values >= full_scale / 2

    def has_distinct_regions(self) -> bool:
        """Return whether the values are labels or mostly saturated fractions, which rules out an MR image."""
        if len(np.unique(self.values)) <= _MAX_LABEL_COUNT:
            return True
        intermediate_count, high_count = self._count_graded_values(float(self.values.max()))
        return intermediate_count < min(2 * high_count, _MIN_IMAGE_INTERMEDIATE_FRACTION * self.values.size)

    def _find_full_scale(self) -> float | None:
        """Return the value that stands for the fraction 1, or None if the values are labels."""
        maximum = float(self.values.max())
        if self.is_lossy:
            return max(maximum, 1)
        is_fractional = self.values.dtype.kind == "f" and bool((self.values != np.rint(self.values)).any())
        if maximum < _MIN_SCALED_MAXIMUM:
            return 1 if is_fractional else None
        levels = np.unique(self.values[self.values != 0])
        has_noisy_maximum = np.count_nonzero(levels > _INTERMEDIATE_RANGE[1] * maximum) > 1
        is_noisy = len(levels) >= _MAX_LABEL_COUNT or has_noisy_maximum
        if not (is_fractional or is_noisy):
            return None
        return _UINT8_MAX if _UINT8_MAX / 2 < maximum < _MAX_OVERSHOOT_RATIO * _UINT8_MAX else maximum

    def _count_graded_values(self, full_scale: float) -> tuple[int, int]:
        """Count the values inside `_INTERMEDIATE_RANGE`, and those above it."""
        above_low_count, high_count = (
            int(np.count_nonzero(self.values > bound * full_scale)) for bound in _INTERMEDIATE_RANGE
        )
        return above_low_count - high_count, high_count


def _find_lowest_label(values: np.ndarray, maximum: float) -> float:
    """Return the lowest level at which lossy `values` form a plateau, as noise and edges form none."""
    from scipy import ndimage

    local_minima = ndimage.minimum_filter(values, _PLATEAU_SIZE)
    local_ranges = ndimage.maximum_filter(values, _PLATEAU_SIZE) - local_minima
    plateau_values = values[(local_minima > _MAX_COMPRESSION_NOISE) & (local_ranges < _MAX_COMPRESSION_NOISE)]
    lower_values = plateau_values[plateau_values < _MAX_LOWER_LABEL_RATIO * maximum]
    return float(lower_values.min()) if lower_values.size else maximum


def get_border_values(values: np.ndarray) -> np.ndarray:
    """Return the (N, C) values on the first and last rows and columns of `values` (x, y, z, C)."""
    edges = (values[0], values[-1], values[:, 0], values[:, -1])
    return np.concatenate([edge.reshape(-1, values.shape[-1]) for edge in edges])


def merge_layers(layers: np.ndarray) -> np.ndarray:
    """Merge `layers` (x, y, z, C) into their union, without an opaque alpha layer or a one-hot background layer."""
    if layers.dtype.kind == "f":
        layers = np.nan_to_num(layers)
    if layers.shape[-1] == 1:
        return layers[..., 0]
    is_varying = layers.min(axis=(0, 1, 2)) != layers.max(axis=(0, 1, 2))
    if is_varying.any():
        layers = layers[..., is_varying]
    totals = layers.sum(axis=-1, dtype=np.float32)
    is_partition = totals.min() > 0 and np.ptp(totals) <= _PARTITION_TOLERANCE * totals.max()
    if not is_partition:
        return layers.max(axis=-1)
    background_index = get_border_values(layers).mean(axis=0).argmax()
    return np.delete(layers, background_index, axis=-1).sum(axis=-1)
