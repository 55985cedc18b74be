"""Format 2 of split.csv, which release 0.3.0 wrote with version 2 of the reader.

That reader, like the one before it, sliced a volume in its acquisition plane whenever its voxels were anisotropic,
however thin they were. It also scaled each listed file of a DICOM series by itself, selected echoes by their instance
number, and left a constant background and the padding of 8-bit files gray.
"""

from collections.abc import Iterable

import numpy as np

_LAST_READER_VERSION = 2
_THICK_SLICE_SPACING_RATIO = 1.5
_THIN_SLAB_SHAPE_RATIO = 4


def has_earlier_reader(reader_fields: Iterable[str]) -> bool:
    """Return whether the `reader` column of a split, which format 1 lacks, names no version after this format's."""
    return not any(field.isdigit() and int(field) > _LAST_READER_VERSION for field in reader_fields)


def select_slice_axis(shape: tuple[int, ...], affine: np.ndarray) -> int:
    """Return the source axis along which readers 1 and 2 sliced an evenly spaced volume with the RAS `affine`."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if min(shape) > 1 and spacing.max() > _THICK_SLICE_SPACING_RATIO * np.median(spacing):
        return int(spacing.argmax())
    if min(shape) == 1 or _THIN_SLAB_SHAPE_RATIO * min(shape) < np.median(shape):
        return int(np.argmin(shape))
    return int(np.abs(affine[2, :3] / spacing).argmax())
