"""Format 1 of split.csv, which release 0.2.0 wrote.

Its digests are hashes of the pixels as that release decoded them: deep images were min-max scaled without clipping
outliers or padding, margins were not cropped, and DICOM frames were not stacked by their geometry.
"""

from collections.abc import Collection

import numpy as np

_MAX_LEVEL = 255


def is_format_1(columns: Collection[str]) -> bool:
    """Return whether a split with `columns` has format 1, which does not record the version of the reader."""
    return "reader" not in columns


def is_decoded_differently(
    source_slices: np.ndarray, decoded_slices: np.ndarray, *, image_format: str, is_inverted: bool
) -> bool:
    """Return whether release 0.2.0 may have decoded a file to other pixels, so that its digests are not comparable.

    Args:
        source_slices: The file's unscaled values, of shape (S, H, W).
        decoded_slices: The uint8 slices that the current reader returns for the file.
        image_format: The name of the file format.
        is_inverted: Whether low source values are displayed as bright.
    """
    if source_slices.shape != decoded_slices.shape:  # A margin was cropped.
        return True
    if image_format == "DICOM" and len(decoded_slices) > 1:  # The frames may have been reordered or reoriented.
        return True
    if source_slices.dtype == np.uint8:
        return False
    scaled_slices = _scale_min_max(source_slices)
    if is_inverted:
        scaled_slices = _MAX_LEVEL - scaled_slices
    return not np.array_equal(scaled_slices, decoded_slices)


def _scale_min_max(slices: np.ndarray) -> np.ndarray:
    """Scale the range of the finite values in `slices` to uint8."""
    values = slices.astype(np.float32)
    is_finite = np.isfinite(values)
    minimum = values.min(where=is_finite, initial=np.inf)
    maximum = values.max(where=is_finite, initial=-np.inf)
    scale = _MAX_LEVEL / (maximum - minimum) if maximum > minimum else 0
    values = np.nan_to_num(values, copy=False, nan=float(minimum)).clip(minimum, maximum)
    return np.rint((values - minimum) * scale).astype(np.uint8)
