import gzip
import shutil
import tempfile
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from helpers import save_dicom, save_image, save_mat, save_nifti, save_series
from hypothesis import given
from hypothesis import strategies as st
from io_helpers import NOISE_VOXELS, SMALL_IMAGE
from PIL import Image
from scipy.io import savemat

from endec.inference.inputs import load_slices, name_input_sources
from endec.io.discovery import discover_inputs
from endec.io.reader import read_image
from endec.io.skip_reasons import SkipReason


def test_discover_inputs_identifies_images_by_content(tmp_path):
    formats_by_name = {"a": "JPEG", "b.dat": "PNG", "c.pgm": "PPM", "d.jp2": "JPEG2000", "e.tga": "TGA"}
    for name, image_format in formats_by_name.items():
        Image.fromarray(SMALL_IMAGE).save(tmp_path / name, image_format, quality=100)
    save_nifti(tmp_path / "f.nii.gz", np.stack([SMALL_IMAGE] * 2)).rename(tmp_path / "f")
    dicom_path = save_dicom(tmp_path / "h", SMALL_IMAGE)
    (tmp_path / "g.dcm.gz").write_bytes(gzip.compress(dicom_path.read_bytes()))
    headerless_dataset = pydicom.dcmread(dicom_path)
    del headerless_dataset.file_meta
    headerless_dataset.preamble = None
    headerless_dataset.save_as(dicom_path, implicit_vr=True, little_endian=True)

    result = discover_inputs(str(tmp_path))

    assert len(result.inputs) == 8
    assert not result.skipped_paths
    for source in result.inputs:
        assert np.abs(read_image(source).slices[0] - SMALL_IMAGE.astype(int)).mean() < 0.5


def test_discover_inputs_skips_matlab_file_without_image(tmp_path):
    savemat(tmp_path / "folds.mat", {"cvind": np.ones((1, 3064))})
    result = discover_inputs(str(tmp_path))
    assert not result.inputs
    assert result.skipped_paths == {SkipReason.UNSUPPORTED_FORMAT: [str(tmp_path / "folds.mat")]}
    assert result.format_skipped_summary() == "Skipped: 1 .mat file."


def test_discover_inputs_reads_nested_zip(tmp_path):
    save_image(tmp_path / "extracted/a.png", SMALL_IMAGE)
    save_series(tmp_path / "extracted/series", NOISE_VOXELS)
    nibabel.save(nibabel.Nifti1Pair(NOISE_VOXELS, np.eye(4)), tmp_path / "extracted/pair.hdr")
    shutil.make_archive(tmp_path / "intermediate/inner", "zip", tmp_path / "extracted")
    shutil.make_archive(tmp_path / "archived/outer", "zip", tmp_path / "intermediate")

    archived_inputs = discover_inputs(str(tmp_path / "archived")).inputs
    extracted_inputs = discover_inputs(str(tmp_path / "extracted")).inputs

    assert len(archived_inputs) == 3
    for archived, extracted in zip(archived_inputs, extracted_inputs, strict=True):
        assert np.array_equal(read_image(archived.path).slices, read_image(extracted).slices)


def test_discover_inputs_continues_after_truncated_zip(tmp_path):
    (tmp_path / "a.zip").write_bytes(b"PK")
    save_image(tmp_path / "b.png", SMALL_IMAGE)
    archive, image = discover_inputs(str(tmp_path)).inputs
    assert "is truncated or is not a zip file" in archive.error_message
    assert not image.error_message


@pytest.mark.parametrize("suffix", ["", "/"])
def test_discover_inputs_accepts_directory_in_zip_without_directory_record(tmp_path, suffix):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("train/a.png", "x")
        archive.writestr("train2/b.png", "x")
    (source,) = discover_inputs(str(tmp_path / "a.zip/train") + suffix).inputs
    assert Path(source.path) == tmp_path / "a.zip/train/a.png"


ZIP_MEMBER_NAMES = ["notes.txt", "a.png"]


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name in ZIP_MEMBER_NAMES:
            archive.writestr(name, "x")


WRITERS_BY_FILE_TYPE = {
    "png": lambda path: save_image(path, SMALL_IMAGE, format="PNG"),
    "dicom": lambda path: save_dicom(path, SMALL_IMAGE, SeriesInstanceUID="1.2"),
    "dicom_with_position": lambda path: save_dicom(
        path, SMALL_IMAGE, SeriesInstanceUID="1.3", ImagePositionPatient=[0, 0, len(path.name)]
    ),
    "scout": lambda path: save_dicom(path, SMALL_IMAGE, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
    "matlab": lambda path: save_mat(path, 5, image=SMALL_IMAGE),
    "text": lambda path: path.write_text("Notes on the scans."),
    "empty": lambda path: path.touch(),
    "zip": write_zip,
}
DIRECTORIES = ["", "d", "d/e"]
STEMS = ["a", "bb", ".c"]
EXTENSIONS = ["", ".png", ".dcm", ".txt", ".nii.gz", ".hdr", ".img", ".mhd", ".mat", ".zip", ".gz"]


@given(
    st.dictionaries(
        st.tuples(st.sampled_from(DIRECTORIES), st.sampled_from(STEMS), st.sampled_from(EXTENSIONS)),
        st.sampled_from(list(WRITERS_BY_FILE_TYPE)),
        min_size=4,
        max_size=14,
    )
)
def test_discover_inputs_accounts_for_every_file_once(file_types_by_name):
    with tempfile.TemporaryDirectory() as root:
        expected_paths = []
        for (directory, stem, extension), file_type in file_types_by_name.items():
            path = Path(root, directory, stem + extension)
            path.parent.mkdir(parents=True, exist_ok=True)
            WRITERS_BY_FILE_TYPE[file_type](path)
            if file_type == "zip" and extension == ".zip" and not stem.startswith("."):
                expected_paths += [path / name for name in ZIP_MEMBER_NAMES]
            else:
                expected_paths.append(path)

        result = discover_inputs(root)

        input_paths = [path for source in result.inputs for path in source.file_paths]
        skipped_paths = [path for paths in result.skipped_paths.values() for path in paths]
        assert sorted(input_paths + skipped_paths) == sorted(map(str, expected_paths))
        input_slices = load_slices(name_input_sources(result.inputs), 16)
        reported_paths = {input_slice.path for input_slice in input_slices}
        for source in result.inputs:
            assert {source.path, *source.file_paths} & reported_paths
