"""Reading of segmentation masks, aligned with the slices of their image."""

import io
import os

import numpy as np

from endec.io import files
from endec.io.decoders import dicom, matlab, pillow, volume_files
from endec.io.geometry import VolumeGeometry
from endec.io.image_data import DecodedVolume, SliceStack
from endec.io.mask_writer import SIGNATURE_PREFIX
from endec.io.masks.dicom_segmentation import decode_dicom_segmentation
from endec.io.masks.image_labels import decode_image_labels
from endec.io.masks.label_map import LabelMap, merge_layers
from endec.io.masks.mask_alignment import align_mask
from endec.io.masks.mask_names import is_mask_directory, parse_mask_name
from endec.io.masks.plausibility import check_plausible_mask
from endec.io.read_errors import UnreadableError, wrap_read_errors
from endec.io.reader import decode_volume_data

MASK_READER_VERSION = 3  # increment whenever any mask decodes to different voxels, to invalidate the caches

_SIGNATURE_BYTES = 256
_SIGNED_EXTENSIONS = (".png", ".nii", ".nii.gz")


def _to_label_map(volume: DecodedVolume) -> LabelMap:
    """Merge the channels of `volume` as the layers of a mask."""
    layers = volume.values[..., None] if volume.channels is None else volume.channels
    return LabelMap(merge_layers(layers), volume.geometry)


def _decode_label_map(path: str, image_geometry: VolumeGeometry | None = None) -> LabelMap:
    """Decode the mask at `path`. `image_geometry` supplies the margin and slice spacing that a mask may not state."""
    label_map = None
    if not files.is_series_path(path) and files.get_extension(path) not in volume_files.FORMAT_BY_EXTENSION:
        content = files.read_decompressed(path)
        if dicom.is_dicom(content):
            label_map = decode_dicom_segmentation(content, path, image_geometry)
        elif matlab.is_matlab(content):
            label_map = _to_label_map(matlab.decode_matlab(content, prefer_embedded_mask=True))
        elif not volume_files.is_nifti(content) and pillow.is_image_file(io.BytesIO(content)):
            label_map = decode_image_labels(content, image_geometry)
    return label_map or _to_label_map(decode_volume_data(path, keep_channels=True))


def read_mask(path: str, image_geometry: VolumeGeometry) -> np.ndarray:
    """Read the mask of the image with `image_geometry` as (S, H, W) booleans.

    Raises:
        UnreadableError: If the file is corrupt, is not a label map, or cannot be placed on the image.
    """
    with wrap_read_errors(path):
        label_map = _decode_label_map(path, image_geometry)
        return np.ascontiguousarray(align_mask(label_map.to_foreground(), label_map.geometry, image_geometry))


def read_target_mask(path: str, image: SliceStack) -> np.ndarray:
    """Read a mask like `read_mask`, and also raise `UnreadableError` if it cannot be that of a tumor in `image`."""
    mask = read_mask(path, image.geometry)
    with wrap_read_errors(path):
        check_plausible_mask(mask, image.slices)
    return mask


def has_mask_signature(path: str) -> bool:
    """Return whether the header of a file states that it is a predicted mask, which may since have been edited."""
    if files.get_extension(path) not in _SIGNED_EXTENSIONS:
        return False
    try:
        with wrap_read_errors(path), files.open_decompressed(path) as file:
            return SIGNATURE_PREFIX.encode() in file.read(_SIGNATURE_BYTES)
    except UnreadableError:
        return False


def is_mask_file(path: str) -> bool:
    """Return whether a file has the name, directory or signature of a mask, and the content of a label map."""
    directory, name = os.path.split(path)
    stem = name.lower().removesuffix(files.get_extension(name))
    if not (parse_mask_name(stem) or is_mask_directory(os.path.basename(directory)) or has_mask_signature(path)):
        return False
    try:
        with wrap_read_errors(path):
            return _decode_label_map(path).has_distinct_regions()
    except UnreadableError:
        return False
