"""Parsing of DICOM datasets, and tolerant access to their attributes."""

import io
from typing import IO, Any

import numpy as np

from endec.io.decoders.dicom_decompression import import_pydicom

PREAMBLE_BYTES = 128
MAGIC = b"DICM"


def read_dataset(file: IO[bytes], *, include_pixels: bool) -> Any:
    """Parse a pydicom dataset from `file`, which may lack the preamble or the file meta information."""
    pydicom = import_pydicom()
    if file.read(len(MAGIC)) == MAGIC:  # the preamble is missing
        file = io.BytesIO(bytes(PREAMBLE_BYTES) + MAGIC + file.read())
    file.seek(0)
    dataset = pydicom.dcmread(file, force=True, stop_before_pixels=not include_pixels)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit_vr, is_little_endian = dataset.original_encoding
        if is_implicit_vr:
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        elif is_little_endian:
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        else:
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRBigEndian
    return dataset


def get_frame_count(dataset: Any) -> int:
    """Return the number of frames in `dataset`, which is 1 if the attribute is absent."""
    return int(dataset.get("NumberOfFrames") or 1)


def get_frame_attributes(dataset: Any, frame_index: int, sequence_keyword: str) -> Any:
    """Return a frame's functional group `sequence_keyword` in an enhanced multi-frame file, otherwise `dataset`."""
    per_frame_groups = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    for group in (*per_frame_groups[frame_index : frame_index + 1], *shared_groups):
        sequence = group.get(sequence_keyword)
        if sequence:
            return sequence[0]
    return dataset


def get_numbers(dataset: Any, keyword: str, count: int) -> tuple[float, ...] | None:
    """Return the first `count` values of the attribute `keyword`, or None if it is absent, empty or malformed."""
    try:
        numbers = np.array(dataset.get(keyword), float).ravel()[:count]
    except TypeError, ValueError:
        return None
    if len(numbers) != count or not np.isfinite(numbers).all():
        return None
    return tuple(numbers.tolist())


def get_number(dataset: Any, keyword: str) -> float | None:
    """Return the first value of the attribute `keyword`, or None if it is absent, empty or malformed."""
    numbers = get_numbers(dataset, keyword, 1)
    return None if numbers is None else numbers[0]
