"""Decoding of a DICOM file to its frames."""

import hashlib
import importlib.util
import io
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from endec.io.decoders.dicom_attributes import (
    MAGIC,
    PREAMBLE_BYTES,
    get_frame_attributes,
    get_frame_count,
    get_number,
    read_dataset,
)
from endec.io.decoders.dicom_decompression import decompress_pixel_data
from endec.io.decoders.dicom_planes import ImagePlane
from endec.io.image_data import ImageMetadata
from endec.io.intensity import rgb_to_grayscale
from endec.io.limits import check_dimensions
from endec.io.patient_keys import normalize_patient_id

# A file without the magic bytes starts with a short data element of the file meta or the identification group.
_ELEMENT_HEADER_BYTES = 8
_FIRST_GROUP_NUMBERS = (0x0002, 0x0008)
_MAX_FIRST_ELEMENT_NUMBER = 0x0060
_MAX_FIRST_VALUE_BYTES = 255

_IDENTIFIER_HASH_LENGTH = 16
_OPTIONAL_CODEC_MODULES = ("pylibjpeg", "libjpeg", "openjpeg")


@dataclass(frozen=True)
class DicomFrame:
    """One frame of shape (H, W) after the modality LUT; the display attributes are those of `DecodedVolume`."""

    values: np.ndarray
    plane: ImagePlane
    metadata: ImageMetadata
    padding_mask: np.ndarray | None
    window_max: float | None
    is_inverted: bool
    path: str


def is_dicom(header_bytes: bytes) -> bool:
    """Return whether `header_bytes` has the DICOM magic bytes or starts with a plausible first data element."""
    if header_bytes.startswith(MAGIC, PREAMBLE_BYTES) or header_bytes.startswith(MAGIC):
        return True
    if len(header_bytes) <= _ELEMENT_HEADER_BYTES:
        return False
    byte_order: Literal["big", "little"] = "big" if header_bytes[0] == 0 else "little"
    group_number = int.from_bytes(header_bytes[0:2], byte_order)
    element_number = int.from_bytes(header_bytes[2:4], byte_order)
    implicit_vr_length = int.from_bytes(header_bytes[4:8], byte_order)
    has_explicit_vr = header_bytes[4:6].isupper()
    return (
        group_number in _FIRST_GROUP_NUMBERS
        and element_number <= _MAX_FIRST_ELEMENT_NUMBER
        and (implicit_vr_length <= _MAX_FIRST_VALUE_BYTES or has_explicit_vr)
    )


def hash_identifier(identifier: Any) -> str:
    """Return a truncated SHA-256 of a patient, study or series identifier, or "" if it is empty."""
    if not identifier:
        return ""
    return hashlib.sha256(str(identifier).encode(errors="replace")).hexdigest()[:_IDENTIFIER_HASH_LENGTH]


def _build_metadata(dataset: Any) -> ImageMetadata:
    """Build the metadata of `dataset` from the hashes of its identifiers."""
    return ImageMetadata(
        "DICOM",
        patient_hash=hash_identifier(normalize_patient_id(dataset.get("PatientID") or dataset.get("PatientName"))),
        study_hash=hash_identifier(dataset.get("StudyInstanceUID")),
        series_hash=hash_identifier(dataset.get("SeriesInstanceUID")),
    )


def _read_pixel_array(dataset: Any, content: bytes) -> np.ndarray:
    """Return the stored values of `dataset`, which was parsed from `content`."""
    transfer_syntax = dataset.file_meta.TransferSyntaxUID
    if not transfer_syntax.is_compressed:
        return dataset.pixel_array
    try:
        return decompress_pixel_data(content)
    except ValueError as error:
        # pydicom has no exception type for the failure of its codec plugins. If its wording changes, its own message
        # is reported without the installation hint.
        is_codec_failure = "plugins" in str(error)
        if is_codec_failure and not all(importlib.util.find_spec(module) for module in _OPTIONAL_CODEC_MODULES):
            raise ValueError(
                f"the {transfer_syntax.name} pixel data is corrupt or requires additional codecs. "
                'In a clone of endec, run: pip install ".[formats]"'
            ) from error
        raise


def _read_grayscale_values(dataset: Any, content: bytes) -> np.ndarray:
    """Return the stored values of `dataset`, with palette and RGB colors converted to luma."""
    from pydicom.pixels import apply_color_lut

    stored_values = _read_pixel_array(dataset, content)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return rgb_to_grayscale(apply_color_lut(stored_values, dataset))
    if dataset.SamplesPerPixel > 1:
        return rgb_to_grayscale(stored_values)
    return stored_values


def _get_padding_range(dataset: Any, dtype: np.dtype) -> tuple[float, float] | None:
    """Return the inclusive range of the stored values that are padding, or None if it is absent or only zero."""
    declared_limits = [get_number(dataset, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    present_limits = [limit for limit in declared_limits if limit is not None]
    limits = np.array(present_limits, np.int64).astype(dtype).tolist()  # signed values are often stored as unsigned
    if not any(limits):
        return None
    return min(limits), max(limits)


def _rescale_frame(stored_values: np.ndarray, dataset: Any, frame_index: int) -> np.ndarray:
    """Apply the modality LUT or rescale parameters of one frame; the identity preserves the dtype."""
    from pydicom.pixels import apply_modality_lut

    attributes = get_frame_attributes(dataset, frame_index, "PixelValueTransformationSequence")
    has_transform = (
        attributes.get("RescaleSlope") not in (None, 1)
        or attributes.get("RescaleIntercept")
        or "ModalityLUTSequence" in attributes
    )
    if not has_transform:
        return stored_values
    return apply_modality_lut(stored_values, attributes).astype(np.float32)


def _get_window_max(dataset: Any, frame_index: int) -> float | None:
    """Return the upper bound of the first VOI window of one frame, or None if it has no window."""
    attributes = get_frame_attributes(dataset, frame_index, "FrameVOILUTSequence")
    center = get_number(attributes, "WindowCenter")
    width = get_number(attributes, "WindowWidth")
    if center is None or width is None:
        return None
    return center + width / 2 - 1


def decode_frames(content: bytes, path: str) -> list[DicomFrame]:
    """Decode the frames of the DICOM file `content`, which was read from `path`."""
    dataset = read_dataset(io.BytesIO(content), include_pixels=True)
    if "Rows" not in dataset:
        raise ValueError("the DICOM file contains no image or is truncated")
    shape = (get_frame_count(dataset), dataset.Rows, dataset.Columns)
    check_dimensions(*shape)
    stored_frames = _read_grayscale_values(dataset, content).reshape(shape)
    metadata = _build_metadata(dataset)
    padding_range = _get_padding_range(dataset, stored_frames.dtype)
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"

    frames = []
    for frame_index, stored_values in enumerate(stored_frames):
        padding_mask = None
        if padding_range is not None:
            padding_min, padding_max = padding_range
            padding_mask = (stored_values >= padding_min) & (stored_values <= padding_max)
        frame = DicomFrame(
            values=_rescale_frame(stored_values, dataset, frame_index),
            plane=ImagePlane.from_dataset(dataset, frame_index),
            metadata=metadata,
            padding_mask=padding_mask,
            window_max=None if is_inverted else _get_window_max(dataset, frame_index),
            is_inverted=is_inverted,
            path=path,
        )
        frames.append(frame)
    return frames
