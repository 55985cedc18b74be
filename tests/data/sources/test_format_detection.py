import os
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from source_helpers import create_empty_files, join_messages, write_text_files

from endec.data.exclusion import select_included
from endec.data.sources import read_labeled_dataset
from endec.data.sources.format_detection import read_detected_format
from endec.errors import EndecError

EXTRA_FILES = st.sets(
    st.tuples(
        st.sampled_from(["", "yes", "no", "yes/images", "pred", "test"]),
        st.sampled_from(["a.png", "b.JPG", "b_mask.png", "c_seg.png", "notes.txt", "x.csv", ".hidden", "README"]),
    )
)


def test_read_labeled_dataset_reports_unused_files(tmp_path):
    root = create_empty_files(tmp_path, "yes/a.png", "no/b.png", "no/a.txt", "no/b.txt", "c.png", "no/Thumbs.db")
    sample_set = read_labeled_dataset(root)
    messages = join_messages(sample_set)
    assert len(select_included(sample_set.table)) == 2
    assert "2 .txt files" in messages
    assert "1 hidden or system file" in messages
    assert "1 image outside any class directory, such as c.png" in messages


@given(EXTRA_FILES)
def test_read_detected_format_accounts_for_every_file(tmp_path_factory, extra_files):
    names = {os.path.join(*components) for components in extra_files} | {"yes/z.png", "no/z.png"}
    root = create_empty_files(tmp_path_factory.mktemp("tree"), *names)
    try:
        sample_set = read_detected_format(root, "auto")
    except EndecError as error:
        if "has two masks" in str(error):
            return
        raise
    listed_paths = {*sample_set.table.path, *sample_set.table["mask"]} - {""}
    skip_messages = [message for message in sample_set.messages if message.startswith("Skipped")]
    skipped_count = sum(map(int, re.findall(r"[:,] (\d+) ", " ".join(skip_messages))))
    assert len(listed_paths) + skipped_count == len(names)


def test_read_labeled_dataset_supports_roboflow_export(tmp_path):
    header = "filename, glioma, notumor, Unlabeled\n"
    text_by_name = {
        "train/_classes.csv": header + "a.jpg, 1, 0, 0\nb.jpg, 0, 1, 0\nc.jpg, 0, 0, 1\n",
        "valid/_classes.csv": header + "a.jpg, 0, 1, 0\n",
        "README.txt": "x",
    }
    create_empty_files(tmp_path, "train/a.jpg", "train/b.jpg", "train/c.jpg", "train/d.jpg", "valid/a.jpg")
    sample_set = read_labeled_dataset(write_text_files(tmp_path, text_by_name))
    assert select_included(sample_set.table)[["split", "label"]].to_numpy().tolist() == [
        ["train", "glioma"],
        ["train", "normal"],
        ["val", "normal"],
    ]
    assert "1 image without a manifest row, such as train/d.jpg" in join_messages(sample_set)


@pytest.fixture
def competition_directory(tmp_path):
    """A Kaggle competition in which the training and test images have the same IDs."""
    create_empty_files(tmp_path, "train_images/1.png", "train_images/2.png", "test_images/1.png")
    write_text_files(
        tmp_path,
        {"train.csv": "id,label\n1,a\n2,b\n", "test.csv": "id\n1\n", "sample_submission.csv": "id,label\n1,a\n"},
    )
    return tmp_path


@pytest.mark.parametrize("relative_root", [".", "train.csv"])
def test_read_labeled_dataset_resolves_ids_by_manifest_split(competition_directory, relative_root):
    samples = read_labeled_dataset(str(competition_directory / relative_root)).table
    assert samples.path.tolist() == [str(competition_directory / "train_images" / name) for name in ("1.png", "2.png")]


def test_read_labeled_dataset_rejects_ambiguous_id(competition_directory):
    (competition_directory / "train.csv").rename(competition_directory / "labels.csv")
    with pytest.raises(EndecError, match=r"line 2: 1 matches both .*test_images.*train_images"):
        read_labeled_dataset(str(competition_directory))


@pytest.mark.parametrize("is_zipped", [False, True])
def test_read_labeled_dataset_finds_manifest_in_subdirectory(tmp_path, is_zipped):
    text_by_name = {"patient1/a.png": "", "patient2/b.png": "", "meta/labels.csv": "image,class\na,x\nb,y\n"}
    root = write_text_files(tmp_path / "dataset", text_by_name)
    if is_zipped:
        root = shutil.make_archive(tmp_path / "zipped", "zip", root)
    assert read_labeled_dataset(root).table.label.tolist() == ["x", "y"]


def test_read_labeled_dataset_rejects_patient_directories_without_manifest(tmp_path):
    with pytest.raises(EndecError, match="patient1, look like patient IDs"):
        read_labeled_dataset(create_empty_files(tmp_path, "patient1/a.png", "patient2/b.png"))


def test_read_labeled_dataset_prefers_class_directories_to_manifest(tmp_path):
    root = write_text_files(tmp_path, {"a/1.png": "", "b/2.png": "", "labels.csv": "path,label\n1.png,x\n2.png,y\n"})
    sample_set = read_labeled_dataset(root)
    assert sample_set.table.label.tolist() == ["a", "b"]
    assert "labels.csv, pass that file" in sample_set.messages[-1]
