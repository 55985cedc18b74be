"""Decoding of NIfTI, Analyze, MGZ, MINC, PAR/REC and AFNI with nibabel, and of NRRD and MetaImage with SimpleITK."""

import math
import re
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from endec.errors import import_extra
from endec.io import files
from endec.io.detached_headers import find_data_files
from endec.io.geometry import LPS_TO_RAS, VolumeGeometry, is_thin_slab
from endec.io.image_data import DecodedVolume, ImageMetadata
from endec.io.intensity import rgb_to_grayscale
from endec.io.limits import MAX_VOXELS, check_dimensions

_NIBABEL_FORMAT_BY_EXTENSION = {
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".hdr": "Analyze",
    ".mgz": "MGZ",
    ".mgh": "MGZ",
    ".mnc": "MINC",
    ".par": "PAR/REC",
    ".head": "AFNI",
}
_ITK_FORMAT_BY_EXTENSION = {".mha": "MetaImage", ".mhd": "MetaImage", ".nrrd": "NRRD", ".nhdr": "NRRD"}
FORMAT_BY_EXTENSION = _NIBABEL_FORMAT_BY_EXTENSION | _ITK_FORMAT_BY_EXTENSION

_NIFTI_SPATIAL_UNIT_BITS = 0b111
_MILLIMETERS_PER_NIFTI_UNIT = {1: 1000, 3: 0.001}  # meters and micrometers; any other code is read as millimeters
_NIFTI2_HEADER_BYTES = 540  # the larger of the two NIfTI headers
_ITK_HEADER_BYTES = 4096
_ITK_SPACING_FIELD_PATTERN = re.compile(rb"ElementSpacing|ElementSize|space directions|spacings")
_ITK_ORIENTATION_FIELD_PATTERN = re.compile(rb"TransformMatrix|Orientation|space directions")
_NRRD_COLOR_KIND_PATTERN = re.compile(rb"kinds:.*-color")
_COLOR_CHANNEL_COUNTS = (3, 4)


def is_nifti(header_bytes: bytes) -> bool:
    """Return whether `header_bytes` has the magic string of a single-file NIfTI-1 or NIfTI-2 image."""
    return header_bytes[344:348] == b"n+1\0" or header_bytes[4:8] == b"n+2\0"


def _get_spatial_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the (x, y, z) part of `shape`, or raise `ValueError` if all of its channels together are too large."""
    shape = tuple(int(size) for size in shape)
    if math.prod(shape[3:]) > 1 and math.prod(shape) > MAX_VOXELS:
        raise ValueError(
            f"the file contains several volumes (shape {shape}) that exceed {MAX_VOXELS:,} voxels in total"
        )
    return (*shape, 1, 1)[:3]


def _is_placeholder_affine(affine: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Return whether `affine` is the identity, or a flipped identity by which the volume is too thin for a head."""
    if np.array_equal(affine, np.eye(4)):
        return True
    return np.array_equal(np.abs(affine), np.eye(4)) and is_thin_slab(np.array(shape))


def _build_volume(channels: np.ndarray, geometry: VolumeGeometry, format_name: str, *, is_color: bool) -> DecodedVolume:
    """Build the volume of `channels` (x, y, z, C), whose values are their luma if `is_color`, else the first."""
    messages: tuple[str, ...] = ()
    if geometry.is_volume and not geometry.has_spacing:
        messages = ("the header has no voxel size, and its orientation may be a placeholder",)
    metadata = ImageMetadata(format_name, messages=messages)
    if is_color:
        return DecodedVolume(rgb_to_grayscale(channels), geometry, metadata, channels=channels[..., :3], is_color=True)
    return DecodedVolume(channels[..., 0], geometry, metadata, channels=channels if channels.shape[-1] > 1 else None)


def _build_nibabel_geometry(image: Any, shape: tuple[int, ...], format_name: str) -> VolumeGeometry:
    """Build the geometry, in millimeters, of a nibabel image with the spatial shape `shape`."""
    affine = np.array(image.header.get_best_affine() if image.affine is None else image.affine, float)
    header_fields = image.header.keys() if hasattr(image.header, "keys") else ()
    nifti_header = image.header if "sform_code" in header_fields else None
    # Analyze, and NIfTI without a transform, do not define the left-right orientation.
    if nifti_header is None:
        has_orientation = format_name != "Analyze"
    else:
        has_orientation = bool(nifti_header["sform_code"] or nifti_header["qform_code"])
    has_spacing = not _is_placeholder_affine(affine, shape)
    if not has_orientation:  # nibabel then derives the affine from the voxel size, which defaults to 1
        has_spacing = any(size != 1 for size in image.header.get_zooms()[:3])
    if nifti_header is not None:
        affine[:3] *= _MILLIMETERS_PER_NIFTI_UNIT.get(int(nifti_header["xyzt_units"]) & _NIFTI_SPATIAL_UNIT_BITS, 1)
    return VolumeGeometry.from_affine(
        shape, affine, has_spacing=has_spacing, has_orientation=has_orientation, nifti_header=nifti_header
    )


def decode_nibabel_image(image: Any, format_name: str = "NIfTI") -> DecodedVolume:
    """Decode a nibabel image, converting complex values to their magnitude. Only the RGB data types are color."""
    shape = _get_spatial_shape(image.shape)
    geometry = _build_nibabel_geometry(image, shape, format_name)
    check_dimensions(*geometry.shape)
    values = np.asarray(image.dataobj)
    is_color = False
    if values.dtype.names:  # NIfTI's RGB data types are structured
        is_color = values.size == math.prod(shape)
        values = structured_to_unstructured(values)
    elif values.dtype.kind == "c":
        values = np.abs(values)
    return _build_volume(values.reshape(*shape, -1), geometry, format_name, is_color=is_color)


def _decode_nifti_file(path: str) -> DecodedVolume:
    """Decode a NIfTI file as a stream, so that it may have any extension or be in an archive."""
    import nibabel

    stream: Any
    with files.open_decompressed(path) as stream:
        header_bytes = stream.read(_NIFTI2_HEADER_BYTES)
        for image_class in (nibabel.Nifti1Image, nibabel.Nifti2Image):
            if image_class.header_class.may_contain_header(header_bytes):
                stream.seek(0)
                file_map = image_class.make_file_map({"image": stream})
                return decode_nibabel_image(image_class.from_file_map(file_map, mmap=False))
    raise ValueError("not a NIfTI file")


def _decode_nibabel_file(path: str, format_name: str) -> DecodedVolume:
    """Decode a file on disk with nibabel."""
    import nibabel

    try:
        return decode_nibabel_image(nibabel.load(path, mmap=False), format_name)
    except FileNotFoundError as error:
        raise ValueError(f"the data file is not in the same directory as the {format_name} header") from error


def _build_itk_geometry(reader: Any, path: str) -> VolumeGeometry:
    """Build the geometry of the file `path` from a SimpleITK `reader` that has parsed its header."""
    padded_size = (*reader.GetSize(), 1, 1)
    shape = _get_spatial_shape((*padded_size[:3], math.prod(padded_size[3:]) * reader.GetNumberOfComponents()))

    axis_count = reader.GetDimension()
    axis_vectors = np.reshape(reader.GetDirection(), (axis_count, axis_count)) * reader.GetSpacing()
    spatial_axes = slice(min(axis_count, 3))
    lps_affine = np.eye(4)
    lps_affine[spatial_axes, spatial_axes] = axis_vectors[spatial_axes, spatial_axes]
    lps_affine[spatial_axes, 3] = reader.GetOrigin()[spatial_axes]

    # SimpleITK does not distinguish its default values from those in the header.
    header_bytes = files.read_bytes(path, _ITK_HEADER_BYTES)
    return VolumeGeometry.from_affine(
        shape,
        LPS_TO_RAS @ lps_affine,
        has_spacing=bool(_ITK_SPACING_FIELD_PATTERN.search(header_bytes))
        and not _is_placeholder_affine(lps_affine, shape),
        has_orientation=bool(_ITK_ORIENTATION_FIELD_PATTERN.search(header_bytes)),
    )


def _decode_itk_file(path: str, format_name: str) -> DecodedVolume:
    """Decode a file on disk with SimpleITK."""
    sitk = import_extra("SimpleITK", "formats")
    reader = sitk.ImageFileReader()
    reader.SetFileName(path)
    try:
        reader.ReadImageInformation()
        geometry = _build_itk_geometry(reader, path)
        check_dimensions(*geometry.shape)
        values = sitk.GetArrayFromImage(reader.Execute())
    except RuntimeError as error:
        raise ValueError(f"the {format_name} file is corrupt ({str(error).strip().splitlines()[-1]})") from error
    component_count = reader.GetNumberOfComponents()
    # SimpleITK's axes are (t, z, y, x, component). The components of a volume are color only if its header says so.
    channels = values.reshape(-1, *reversed(geometry.source_shape), component_count).transpose(3, 2, 1, 0, 4)
    channels = channels.reshape(*geometry.source_shape, -1)
    is_color = component_count == channels.shape[-1] and component_count in _COLOR_CHANNEL_COUNTS
    if is_color and geometry.is_volume:
        is_color = bool(_NRRD_COLOR_KIND_PATTERN.search(files.read_bytes(path, _ITK_HEADER_BYTES)))
    return _build_volume(channels, geometry, format_name, is_color=is_color)


def decode_volume_file(path: str) -> DecodedVolume:
    """Decode a volume in the format of its extension, or as NIfTI if the extension is unknown."""
    extension = files.get_extension(path)
    format_name = FORMAT_BY_EXTENSION.get(extension, "NIfTI")
    if format_name == "NIfTI":
        return _decode_nifti_file(path)
    with files.extract_to_temporary_directory([path, *find_data_files(path)]) as local_path:
        if extension in _ITK_FORMAT_BY_EXTENSION:
            return _decode_itk_file(local_path, format_name)
        return _decode_nibabel_file(local_path, format_name)
