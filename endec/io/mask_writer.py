"""Writing of predicted masks as PNG or NIfTI files on the voxel grid of their source."""

import gzip
import io
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, PngImagePlugin

from endec.io.atomic_write import write_atomically
from endec.io.geometry import VolumeGeometry
from endec.io.read_errors import UnreadableError, wrap_read_errors

if TYPE_CHECKING:
    from nibabel import Nifti1Header

PNG_EXTENSION = ".png"
NIFTI_EXTENSION = ".nii.gz"
SIGNATURE_PREFIX = "endec outline "
_FOREGROUND_THRESHOLD = 0.5
_PNG_FOREGROUND = 255
_NIFTI_TRANSFORM_FIELD_PREFIXES = ("quatern", "qoffset", "srow")
_NIFTI_GEOMETRY_FIELD_PREFIXES = (*_NIFTI_TRANSFORM_FIELD_PREFIXES, "qform", "sform", "pixdim", "xyzt")
_GZIP_LEVEL = 6


def get_mask_extension(geometry: VolumeGeometry) -> str:
    """Return the file extension for a mask: NIfTI for a volume or a NIfTI source, otherwise PNG."""
    if geometry.is_volume or geometry.nifti_header is not None:
        return NIFTI_EXTENSION
    return PNG_EXTENSION


def resize_mask(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize a 2D boolean mask or probability map bilinearly, and threshold it to (height, width) booleans."""
    resized = Image.fromarray(mask.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized) >= _FOREGROUND_THRESHOLD


def _compute_signature(voxels: np.ndarray) -> str:
    """Compute the header text of a generated mask, whose checksum no longer matches once a user edits the mask."""
    checksum = zlib.crc32((voxels != 0).tobytes(order="F"))
    return f"{SIGNATURE_PREFIX}{checksum:08x}"


def _compute_geometry_signature(header: "Nifti1Header") -> str:
    """Compute a checksum of the transforms in `header`, which follows the signature of the voxels."""
    transforms = [header[name].tobytes() for name in header if name.startswith(_NIFTI_TRANSFORM_FIELD_PREFIXES)]
    return f" {zlib.crc32(b''.join(transforms)):08x}"


def _is_generated_nifti(path: Path) -> bool:
    """Return whether a NIfTI file has the voxels and transforms that its header text records."""
    import nibabel

    with gzip.open(path) as file:
        image = nibabel.Nifti1Image.from_stream(file)
        header_text = image.header["descrip"].item().decode()
        if not header_text.startswith(SIGNATURE_PREFIX):
            return False
        voxels = np.asanyarray(image.dataobj)
    signature = _compute_signature(voxels)
    # Masks of release 0.3.0 and earlier have no geometry signature.
    is_signed = header_text in (signature, signature + _compute_geometry_signature(image.header))
    return is_signed and bool(((voxels == 0) | (voxels == 1)).all())


def _is_generated_png(path: Path) -> bool:
    """Return whether a PNG file has the pixels that its header text records."""
    with Image.open(path, formats=["PNG"]) as image:
        header_text = image.info.get("Software", "")
        if image.mode != "L" or not header_text.startswith(SIGNATURE_PREFIX):
            return False
        voxels = np.asarray(image).T
    return header_text == _compute_signature(voxels) and bool(((voxels == 0) | (voxels == _PNG_FOREGROUND)).all())


def is_generated_mask(path: Path) -> bool:
    """Return whether `write_mask` wrote the file at `path`, and its voxels, labels and position are unmodified."""
    try:
        with wrap_read_errors(str(path)):
            return _is_generated_nifti(path) if path.name.endswith(NIFTI_EXTENSION) else _is_generated_png(path)
    except UnreadableError:
        return False


def _encode_nifti(voxels: np.ndarray, geometry: VolumeGeometry) -> bytes:
    """Encode `voxels` (x, y, z) as a gzipped NIfTI file with the transforms of `geometry`."""
    import nibabel

    image = nibabel.Nifti1Image(voxels, None)
    source_header = geometry.nifti_header
    if source_header is None:
        image.set_sform(geometry.affine, "scanner")
        image.set_qform(geometry.affine, "scanner")
        image.header.set_xyzt_units("mm")
    else:  # copy both the qform and the sform, because viewers differ in which one they use
        for field_name in source_header:
            if field_name.startswith(_NIFTI_GEOMETRY_FIELD_PREFIXES):
                image.header[field_name] = source_header[field_name]
    image.header["descrip"] = _compute_signature(voxels) + _compute_geometry_signature(image.header)
    return gzip.compress(image.to_bytes(), compresslevel=_GZIP_LEVEL, mtime=0)


def _encode_png(voxels: np.ndarray) -> bytes:
    """Encode binary `voxels` (x, y, 1) as a PNG file with the values 0 and 255."""
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Software", _compute_signature(voxels))
    buffer = io.BytesIO()
    Image.fromarray(voxels[..., 0].T * _PNG_FOREGROUND).save(buffer, "PNG", pnginfo=png_info)
    return buffer.getvalue()


def encode_mask(slice_masks: np.ndarray, geometry: VolumeGeometry) -> bytes:
    """Resample `slice_masks` (S, h, w) of any resolution onto the source grid, in `get_mask_extension`'s format."""
    _, height, width = geometry.shape
    resized_masks = np.zeros(geometry.shape, np.uint8)
    for resized_mask, slice_mask in zip(resized_masks, slice_masks, strict=True):
        if slice_mask.any():
            resized_mask[:] = resize_mask(slice_mask, height, width)
    voxels = geometry.to_voxels(resized_masks)
    if get_mask_extension(geometry) == PNG_EXTENSION:
        return _encode_png(voxels)
    return _encode_nifti(voxels, geometry)


def write_mask(path: str | Path, slice_masks: np.ndarray, geometry: VolumeGeometry) -> None:
    """Write the result of `encode_mask` to `path` atomically."""
    write_atomically(path, encode_mask(slice_masks, geometry))
