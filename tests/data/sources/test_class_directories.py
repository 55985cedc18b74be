import os
import shutil
import zipfile

import pydicom
import pytest
from helpers import make_image_directory, make_phantom, save_dicom
from source_helpers import create_empty_files, join_messages

from endec.data.duplicates.groups import load_samples
from endec.data.exclusion import select_included
from endec.data.sources import read_labeled_dataset
from endec.data.sources.class_directories import ClassLayoutError, read_class_directories
from endec.errors import EndecError


def list_unique_rows(root, columns, layout="auto"):
    samples = read_class_directories(str(root), layout).table
    return sorted(set(samples[columns].itertuples(index=False, name=None)))


def test_read_class_directories_ignores_hidden_system_and_output_files(tmp_path):
    make_image_directory(tmp_path, ["yes", "no", "yes/.ipynb_checkpoints", "__MACOSX/yes", "runs/first/figures"], 1)
    for name in ("yes/._0.png", "no/Thumbs.db", "no/notes.txt", "runs/first/.endec"):
        (tmp_path / name).write_text("x")
    (tmp_path / "yes" / "loop").symlink_to(tmp_path)
    (tmp_path / "no" / "self").symlink_to(tmp_path / "no" / "self")
    assert read_class_directories(str(tmp_path)).table.label.tolist() == ["normal", "tumor"]


def test_read_class_directories_matches_classes_across_nested_splits(tmp_path):
    directories = ["Training/glioma", "Training/notumor", "Training/Cyst", "validation/cyst", "Testing/no_tumor"]
    make_image_directory(tmp_path / "wrapper" / "inner", directories, 1)
    assert list_unique_rows(tmp_path, ["split", "label"]) == [
        ("test", "normal"),
        ("train", "Cyst"),
        ("train", "glioma"),
        ("train", "normal"),
        ("val", "Cyst"),
    ]


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (
            ["glioma/patient01", "glioma/patient02", "normal/patient03"],
            r"(?s)glioma/patient01.*data\.layout=.*class/patient",
        ),
        (["p1/yes", "p1/no", "p2/no"], "patient/class"),
    ],
)
def test_read_class_directories_rejects_ambiguous_layout(tmp_path, directories, message):
    make_image_directory(tmp_path, directories, 1)
    with pytest.raises(ClassLayoutError, match=message):
        read_class_directories(str(tmp_path))


def test_read_class_directories_supports_class_patient_layout(tmp_path):
    make_image_directory(tmp_path, ["glioma/patient01", "glioma/patient02", "normal/patient03"], 1)
    assert list_unique_rows(tmp_path, ["label", "source_group"], layout="class/patient") == [
        ("glioma", "patient01"),
        ("glioma", "patient02"),
        ("normal", "patient03"),
    ]


def test_read_class_directories_supports_patient_class_layout(tmp_path):
    make_image_directory(tmp_path, ["p1/yes", "p1/no", "p2/no"], 1)
    assert list_unique_rows(tmp_path, ["source_patient", "label"], layout="patient/class") == [
        ("p1", "normal"),
        ("p1", "tumor"),
        ("p2", "normal"),
    ]


def test_read_class_directories_rejects_missing_root(tmp_path):
    with pytest.raises(EndecError, match="missing does not exist"):
        read_class_directories(str(tmp_path / "missing"))


def test_read_class_directories_rejects_empty_root(tmp_path):
    with pytest.raises(EndecError, match="contains no images"):
        read_class_directories(str(tmp_path))


def test_read_class_directories_rejects_flat_directory(tmp_path):
    make_image_directory(tmp_path, ["yes", "no"], 1)
    with pytest.raises(ClassLayoutError, match="not in class directories"):
        read_class_directories(str(tmp_path / "yes"))


def test_read_class_directories_rejects_empty_class(tmp_path):
    make_image_directory(tmp_path, ["yes", "no"], 1)
    (tmp_path / "cyst").mkdir()
    with pytest.raises(EndecError, match="cyst contains no images"):
        read_class_directories(str(tmp_path))


def test_read_class_directories_rejects_truncated_zip(tmp_path):
    (tmp_path / "truncated.zip").write_bytes(b"PK\3\4")
    with pytest.raises(EndecError, match=r"truncated\.zip is truncated or is not a zip file"):
        read_class_directories(str(tmp_path / "truncated.zip"))


@pytest.fixture
def archive_path(tmp_path):
    """A zip file with two labeled images, and one member whose path is outside the archive."""
    image_path = make_image_directory(tmp_path / "source", ["a"], 1) / "a" / "0.png"
    with zipfile.ZipFile(tmp_path / "dataset.zip", "w") as archive:
        for member_name in ("yes/a.png", "no/b.png", "../escaped/c.png"):
            archive.writestr(member_name, image_path.read_bytes())
    return tmp_path / "dataset.zip"


def test_read_class_directories_does_not_extract_zip(archive_path):
    samples, _ = load_samples(read_class_directories(str(archive_path)).table, 32)
    assert len(samples) == 2
    assert sorted(os.listdir(archive_path.parent)) == ["dataset.zip", "source"]


def test_read_class_directories_rejects_oversized_zip(archive_path, monkeypatch):
    monkeypatch.setattr("endec.io.archives.MAX_ZIP_BYTES", 1000)
    with pytest.raises(EndecError, match=r"dataset\.zip.*exceeds the limit of"):
        read_class_directories(str(archive_path))


@pytest.mark.parametrize("test_directory", ["test", "Testing/images", "test/test", "test/unknown"])
@pytest.mark.parametrize("train_prefix", ["train/", ""])
def test_read_labeled_dataset_excludes_unlabeled_test_directory(tmp_path, train_prefix, test_directory):
    names = [f"{train_prefix}yes/a.png", f"{train_prefix}no/b.png", f"{test_directory}/c.png"]
    sample_set = read_labeled_dataset(create_empty_files(tmp_path, *names))
    assert sorted(select_included(sample_set.table).label) == ["normal", "tumor"]
    assert "test" not in set(sample_set.table.split)
    assert "The test directory has no labels" in join_messages(sample_set)


def test_read_labeled_dataset_excludes_prediction_directory(tmp_path):
    sample_set = read_labeled_dataset(create_empty_files(tmp_path, "yes/a.png", "no/b.png", "pred/c.png"))
    assert sorted(select_included(sample_set.table).label) == ["normal", "tumor"]
    assert "pred/c.png" in join_messages(sample_set)


@pytest.mark.parametrize(
    ("archive_name", "member_name"),
    [
        ("stroke.zip", "b.png"),
        ("stroke.zip", "stroke/b.png"),
        ("stroke/more.zip", "more/b.png"),
        ("part2.zip", "stroke/b.png"),
    ],
)
def test_read_labeled_dataset_labels_zip_members(tmp_path, archive_name, member_name):
    root = create_empty_files(tmp_path, "stroke/a.png", "control/c.png")
    with zipfile.ZipFile(tmp_path / archive_name, "w") as archive:
        archive.writestr(member_name, b"")
    assert sorted(read_labeled_dataset(root).table.label) == ["control", "stroke", "stroke"]


def test_read_labeled_dataset_skips_zip_with_extracted_copy(tmp_path):
    shutil.make_archive(tmp_path / "archive", "zip", make_image_directory(tmp_path / "archive", ["yes", "no"], 2))
    sample_set = read_labeled_dataset(str(tmp_path))
    assert len(sample_set.table) == 4
    assert "4 images in a zip file whose extracted copy" in join_messages(sample_set)


def test_read_labeled_dataset_labels_nested_dicom_series(tmp_path):
    for label, patient_number in (("glioma", 1), ("glioma", 2), ("normal", 3)):
        for i in range(2):
            path = tmp_path / label / f"ST{patient_number}" / "SE1" / f"IM{i}"
            tags = {"SeriesInstanceUID": f"1.{patient_number}", "ImagePositionPatient": [0, 0, i], "InstanceNumber": i}
            save_dicom(path, make_phantom(2 * patient_number + i), **tags)
    presentation_state = pydicom.Dataset()
    presentation_state.SOPClassUID = pydicom.uid.GrayscaleSoftcopyPresentationStateStorage
    presentation_state.SOPInstanceUID = "1.9"
    presentation_state.save_as(tmp_path / "glioma" / "PS_1", implicit_vr=True, enforce_file_format=True)

    sample_set = read_labeled_dataset(str(tmp_path))
    samples, _ = load_samples(sample_set.table, 32)
    assert samples.label.tolist() == ["glioma"] * 4 + ["normal"] * 2
    assert samples.group.nunique() == 3
    assert "Skipped: 1 " in join_messages(sample_set)
    assert "4 selected slices of DICOM series" in join_messages(sample_set)
