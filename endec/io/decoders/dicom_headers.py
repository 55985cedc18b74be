"""The information in a DICOM header that determines whether a file is skipped and which series it belongs to."""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from endec.io import files
from endec.io.decoders.dicom_attributes import get_frame_count, read_dataset
from endec.io.decoders.dicom_planes import ImagePlane
from endec.io.skip_reasons import SkipReason

DICOM_EXTENSIONS = (".dcm", ".dicom", ".ima")

_SCOUT_DESCRIPTION_PATTERN = re.compile(r"locali[sz]er|scout|survey|\b(3|three|tri).?pl(ane)?.?loc", re.IGNORECASE)
_NON_IMAGE_MODALITIES = {"SEG", "RTDOSE", "PR", "SR", "KO", "DOC"}
_UNKNOWN_PLANE = ImagePlane()
# Files without a common series UID are one series if these attributes are equal and their positions form a stack.
_PROTOCOL_KEYWORDS = (
    "PatientID",
    "PatientName",
    "Rows",
    "Columns",
    "SeriesNumber",
    "SeriesDescription",
    "ProtocolName",
)


@dataclass(frozen=True)
class DicomFileInfo:
    """The header information that determines whether a file is skipped and which series it belongs to.

    Attributes:
        path: The path of the file.
        skip_reason: The reason to skip the file, or None for an image.
        study_uid: The study instance UID.
        series_key: The values that all files of one volume share; empty for a standalone or multi-frame file.
        protocol_key: The values that they share even without a series UID; empty unless the file has a position.
        plane: The plane of the first frame.
        is_secondary_capture: Whether a workstation or converter created the image, without a position.
        field_of_view: The length of the shorter side of the image in millimeters.
        is_truncated: Whether the header of an image ends before its dimensions.
    """

    path: str
    skip_reason: SkipReason | None = None
    study_uid: str = ""
    series_key: tuple[object, ...] = ()
    protocol_key: tuple[object, ...] = ()
    plane: ImagePlane = _UNKNOWN_PLANE
    is_secondary_capture: bool = False
    field_of_view: float = 0
    is_truncated: bool = False


def _get_skip_reason(dataset: Any, sop_class_name: str) -> SkipReason | None:
    """Return the reason to skip a file that follows from its header alone, or None."""
    if dataset.get("Modality") in _NON_IMAGE_MODALITIES:
        return SkipReason.DICOM_NON_IMAGE
    if "Rows" not in dataset:
        is_truncated_image = "Image" in sop_class_name or not sop_class_name  # the reader reports the error
        return None if is_truncated_image else SkipReason.DICOM_NON_IMAGE
    if "Spectroscopy" in sop_class_name:
        return SkipReason.DICOM_NON_IMAGE
    image_type = str(dataset.get("ImageType", "")).upper()
    if "LOCALIZER" in image_type or _SCOUT_DESCRIPTION_PATTERN.search(str(dataset.get("SeriesDescription", ""))):
        return SkipReason.DICOM_SCOUT
    if "MOSAIC" in image_type:
        return SkipReason.DICOM_MOSAIC
    return None


def read_dicom_file_info(path: str) -> DicomFileInfo:
    """Read the header of the DICOM file at `path`, without its pixel data."""
    with files.open_decompressed(path) as file:
        dataset = read_dataset(file, include_pixels=False)
    sop_class_uid = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    sop_class_name = getattr(sop_class_uid, "name", "")
    skip_reason = _get_skip_reason(dataset, sop_class_name)
    if skip_reason is not None or "Rows" not in dataset:
        return DicomFileInfo(path, skip_reason, is_truncated=skip_reason is None)

    study_uid = str(dataset.get("StudyInstanceUID") or "")
    series_uid = dataset.get("SeriesInstanceUID")
    series_key: tuple[object, ...] = ()
    if get_frame_count(dataset) == 1 and series_uid:
        series_key = (series_uid, study_uid, str(dataset.get("PatientID")), dataset.Rows, dataset.Columns)
    plane = ImagePlane.from_dataset(dataset)
    protocol_key: tuple[object, ...] = ()
    if get_frame_count(dataset) == 1 and plane.position and plane.direction_cosines:
        protocol_values = (str(dataset.get(keyword)) for keyword in _PROTOCOL_KEYWORDS)
        protocol_key = (os.path.dirname(path), plane.pixel_spacing, *protocol_values)
    return DicomFileInfo(
        path,
        study_uid=study_uid,
        series_key=series_key,
        protocol_key=protocol_key,
        plane=plane,
        field_of_view=float(min(np.multiply((dataset.Rows, dataset.Columns), plane.pixel_spacing or 1))),
        is_secondary_capture="Secondary Capture" in sop_class_name and plane.position is None,
    )
