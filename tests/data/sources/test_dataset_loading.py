import pytest
from helpers import make_phantom, save_image
from source_helpers import create_empty_files, join_messages

from endec.data.sources import find_samples


@pytest.fixture(scope="module")
def merged_sample_set(tmp_path_factory):
    """Two datasets with the same name and patient ID but different class spellings, and a directory of normals."""
    root = tmp_path_factory.mktemp("merged")
    for name, label in (("first", "Cyst"), ("second", "cyst")):
        create_empty_files(root / name / "data", "a.png", "b.png")
        (root / name / "data" / "labels.csv").write_text(f"path,label,patient\na.png,{label},1\nb.png,glioma,\n")
    save_image(root / "healthy" / "c.png", make_phantom(0))
    return find_samples(
        "manifest",
        str(root / "first/data/labels.csv"),
        extra=[str(root / "second/data/labels.csv")],
        normals=[str(root / "healthy")],
    )


def test_find_samples_gives_merged_datasets_unique_names(merged_sample_set):
    assert merged_sample_set.table.dataset.tolist() == ["labels", "labels", "labels 2", "labels 2", "healthy"]


def test_find_samples_unifies_class_spellings_across_datasets(merged_sample_set):
    assert merged_sample_set.table.label.tolist() == ["Cyst", "glioma", "Cyst", "glioma", "normal"]


def test_find_samples_prefixes_patient_ids_by_dataset(merged_sample_set):
    assert merged_sample_set.table.source_patient.tolist() == ["1:1", "", "2:1", "", ""]


def test_find_samples_reports_merged_dataset_sizes(merged_sample_set):
    assert "combines labels (2 images), labels 2 (2 images), healthy (1 image)" in join_messages(merged_sample_set)
