import numpy as np
import pydicom
import pytest
from helpers import save_dicom
from io_helpers import MEDICAL_IMAGE, MEDICAL_IMAGE_12_BIT, read_slices

from endec.io.discovery import discover_image_paths
from endec.io.read_errors import UnreadableError
from endec.io.reader import read_image


@pytest.mark.parametrize(
    ("values", "attributes"),
    [
        (MEDICAL_IMAGE, {}),
        (MEDICAL_IMAGE_12_BIT, {}),
        (MEDICAL_IMAGE_12_BIT.astype(np.int16) - 1000, {}),
        (4000 - MEDICAL_IMAGE_12_BIT, {"photometric": "MONOCHROME1"}),
        (MEDICAL_IMAGE_12_BIT, {"RescaleSlope": 2.5, "RescaleIntercept": -1024}),
        (4000 - MEDICAL_IMAGE_12_BIT, {"RescaleSlope": -1, "RescaleIntercept": 0}),
        (np.dstack([MEDICAL_IMAGE] * 3), {"photometric": "RGB"}),
        (MEDICAL_IMAGE_12_BIT[::-1].copy(), {"ImageOrientationPatient": [1, 0, 0, 0, -1, 0]}),
        (MEDICAL_IMAGE_12_BIT.T.copy(), {"ImageOrientationPatient": [0, 0, -1, 0, 1, 0]}),
    ],
)
def test_dicom_decodes_to_8_bit_original(tmp_path, values, attributes):
    path = save_dicom(tmp_path / "IM0001", values, **attributes)
    assert list(discover_image_paths(str(tmp_path))) == [str(path)]
    assert np.array_equal(read_slices(path), MEDICAL_IMAGE[None])


def test_dicom_frames_are_reoriented_individually(tmp_path):
    functional_groups = []
    for direction_cosines in ([1, 0, 0, 0, 1, 0], [-1, 0, 0, 0, -1, 0]):
        group = pydicom.Dataset()
        group.PlaneOrientationSequence = [pydicom.Dataset()]
        group.PlaneOrientationSequence[0].ImageOrientationPatient = direction_cosines
        functional_groups.append(group)
    frames = np.stack([MEDICAL_IMAGE_12_BIT, MEDICAL_IMAGE_12_BIT[::-1, ::-1]])
    path = save_dicom(tmp_path / "a.dcm", frames, PerFrameFunctionalGroupsSequence=functional_groups)
    assert np.array_equal(read_slices(path), np.stack([MEDICAL_IMAGE] * 2))


def test_dicom_frames_share_intensity_range(tmp_path):
    slices = read_slices(save_dicom(tmp_path / "a.dcm", np.stack([MEDICAL_IMAGE_12_BIT, MEDICAL_IMAGE_12_BIT // 3])))
    assert np.array_equal(slices[0], MEDICAL_IMAGE)
    assert slices[1].max() == 85


def test_dicom_identifiers_are_hashed_separately(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", MEDICAL_IMAGE_12_BIT, StudyInstanceUID="1.2", SeriesInstanceUID="1.3")
    stack = read_image(str(path))
    assert stack.patient_hash == ""
    assert stack.study_hash != ""
    assert stack.series_hash != ""
    assert stack.study_hash != stack.series_hash


def test_dicom_geometry_is_unknown_without_plane_attributes(tmp_path):
    geometry = read_image(str(save_dicom(tmp_path / "a.dcm", MEDICAL_IMAGE_12_BIT))).geometry
    assert geometry.spacing is None
    assert geometry.orientation_labels is None


def test_dicom_rejects_truncated_file(tmp_path):
    path = save_dicom(tmp_path / "truncated.dcm", MEDICAL_IMAGE_12_BIT)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UnreadableError, match=r"truncated\.dcm: .*less than expected"):
        read_slices(path)
