import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import make_image_directory, make_phantom, save_dicom, save_image, save_nifti

from endec.data.duplicates.duplicate_index import open_duplicate_index
from endec.data.duplicates.groups import get_grouping_messages, has_label_conflict, load_samples
from endec.data.duplicates.matching import ADJACENT_SLICE_THRESHOLD, NEAR_DUPLICATE_THRESHOLD
from endec.data.exclusion import ExclusionReason
from endec.data.sources import read_labeled_dataset
from endec.data.split import split_by_group
from endec.errors import EndecError


def load_dataset(root, image_size=32, **options):
    return load_samples(read_labeled_dataset(str(root)).table, image_size, **options)


def group_samples(root, **options):
    samples, _ = load_dataset(root, **options)
    return samples


def write_manifest(directory, *lines):
    path = directory / "manifest.csv"
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def adjacent_slices_directory(tmp_path):
    """Two images that are aligned and differ in their lower halves."""
    image = make_phantom(0)
    is_unchanged = (np.arange(224)[:, None] < 125) | (image < 30)
    save_image(tmp_path / "yes/a.png", image)
    save_image(tmp_path / "yes/b.png", np.where(is_unchanged, image, image[:, ::-1]).astype(np.uint8))
    return tmp_path


@pytest.fixture
def anonymized_paths(tmp_path):
    """The relative paths of eight unrelated DICOM files in two classes, all with one PatientID."""
    paths = [f"data/{('no', 'yes')[seed % 2]}/{seed}.dcm" for seed in range(8)]
    for seed, path in enumerate(paths):
        save_dicom(tmp_path / path, make_phantom(seed), PatientID="ANONYMOUS", StudyInstanceUID="1.2.3")
    return paths


@pytest.fixture
def volume_directory(tmp_path):
    (tmp_path / "yes").mkdir()
    save_nifti(tmp_path / "yes/v.nii.gz", np.stack([make_phantom(seed) for seed in range(3)]))
    return tmp_path


@pytest.fixture
def corrupt_directory(tmp_path):
    root = make_image_directory(tmp_path / "data", ["normal", "glioma"], 2)
    for name in ("normal/0.png", "glioma/1.png"):
        (root / name).write_bytes(b"")
    return root


def test_load_samples_groups_adjacent_slices(adjacent_slices_directory):
    samples, image_cache = load_dataset(adjacent_slices_directory)
    score = open_duplicate_index(samples, image_cache).pairs.score[0]
    assert ADJACENT_SLICE_THRESHOLD < score < NEAR_DUPLICATE_THRESHOLD
    assert samples.group.nunique() == 1
    assert samples.duplicate_id.nunique() == 2


def test_load_samples_separates_similar_slices_of_different_patients(adjacent_slices_directory):
    manifest = write_manifest(adjacent_slices_directory, "path,label,patient", "yes/a.png,yes,1", "yes/b.png,yes,2")
    assert group_samples(manifest).group.nunique() == 2


def test_load_samples_excludes_blank_images_without_grouping_them(tmp_path):
    black = np.zeros((224, 224), np.uint8)
    nearly_black = black.copy()
    nearly_black[50:53, 50:53] = 200
    blanks = {"yes/a": black, "no/b": black, "no/c": black + 255, "no/d": nearly_black, "yes/e": nearly_black}
    for name, image in {**blanks, "yes/low_contrast": make_phantom(0) // 8}.items():
        save_image(tmp_path / f"{name}.png", image)
    samples = group_samples(tmp_path)
    assert samples.exclusion_reason.tolist() == [ExclusionReason.BLANK] * 5 + [""]
    assert samples.group.is_unique


def test_load_samples_ignores_unconfirmed_crystal_clean_names(tmp_path):
    for seed, name in enumerate(["stroke/P_1", "control/P_1", "glioma/G_3", "glioma/G_4", "glioma/G_3_RO_"]):
        save_image(tmp_path / f"{name}.png", make_phantom(seed))
    samples = group_samples(tmp_path)
    assert samples.group.is_unique
    assert samples.patient.isna().all()
    assert not has_label_conflict(samples).any()


def test_load_samples_links_crystal_clean_names_if_pixels_confirm_most(tmp_path):
    original = make_phantom(0)
    images = {
        "G_1": original,
        "G_1_HF_": original[:, ::-1],
        "G_1_RO_": make_phantom(1),
        "G_1_VF_": original[::-1],
        "G_2": make_phantom(2),
    }
    for name, image in images.items():
        save_image(tmp_path / "glioma" / f"{name}.jpg", image)
    samples = group_samples(tmp_path)
    assert samples.duplicate_id.tolist() == [0, 0, 0, 0, 1]
    assert samples.is_augmented_copy.tolist() == [False, True, True, True, False]


def test_load_samples_groups_roboflow_names_without_marking_duplicates(tmp_path):
    for seed, name in enumerate(["no/7", "yes/7", "yes/8"]):
        save_image(tmp_path / f"{name}_jpg.rf.{'a' * 32}.jpg", make_phantom(seed))
    unmatchable_crop = make_phantom(1)[100:, 100:]
    save_image(tmp_path / f"yes/7_jpg.rf.{'b' * 32}.jpg", unmatchable_crop)
    samples = group_samples(tmp_path)
    assert samples.group.tolist() == [0, 1, 1, 2]
    assert samples.duplicate_id.is_unique


def test_has_label_conflict_detects_duplicates_with_different_labels(tmp_path):
    images = {"yes/a": make_phantom(0), "yes/b": make_phantom(1), "no/c": make_phantom(0)[:, ::-1]}
    for name, image in images.items():
        save_image(tmp_path / f"{name}.png", image)
    assert has_label_conflict(group_samples(tmp_path)).tolist() == [True, True, False]


def test_load_samples_groups_by_dicom_patient_id(tmp_path):
    for seed, patient_id in enumerate(["A", "A", "B"]):
        save_dicom(tmp_path / "yes" / f"{seed}.dcm", make_phantom(seed), PatientID=patient_id)
    assert group_samples(tmp_path).group.tolist() == [0, 0, 1]


def test_load_samples_groups_by_study_without_patient_id(tmp_path):
    for seed, study_uid in enumerate(["1.1", "1.1", "1.2"]):
        save_dicom(tmp_path / "yes" / f"{seed}.dcm", make_phantom(seed), PatientID="", StudyInstanceUID=study_uid)
    samples = group_samples(tmp_path)
    assert samples.group.tolist() == [0, 0, 1]
    assert samples.patient.isna().all()


@pytest.mark.usefixtures("anonymized_paths")
def test_split_by_group_error_reports_shared_patient_id(tmp_path):
    samples = group_samples(tmp_path / "data")
    with pytest.raises(EndecError, match=r"Too few groups.*8 DICOM images have the same PatientID.*`patient` column"):
        split_by_group(samples)


def test_load_samples_prefers_manifest_patients_to_shared_patient_id(tmp_path, anonymized_paths):
    rows = [f"{path},{path.split('/')[1]},{index // 2:02}" for index, path in enumerate(anonymized_paths)]
    samples = group_samples(write_manifest(tmp_path, "path,label,patient", *rows))
    assert samples.group.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert not get_grouping_messages(samples)
    assert samples.patient.unique().tolist() == ["endec-1", "endec-2", "endec-3", "endec-4"]  # Never the user's IDs.


def test_load_samples_rejects_volume_without_slice_index(volume_directory):
    with pytest.raises(EndecError, match=r"v\.nii\.gz: a volume of 3 slices.*`slice` column"):
        group_samples(volume_directory)


def test_load_samples_rejects_slice_index_out_of_range(volume_directory):
    manifest = write_manifest(volume_directory, "path,label,slice", "yes/v.nii.gz,yes,3")
    with pytest.raises(EndecError, match="slice 3: the slice index must be between 0 and 2"):
        group_samples(manifest)


def test_load_samples_groups_slices_of_one_volume(volume_directory):
    manifest = write_manifest(volume_directory, "path,label,slice", "yes/v.nii.gz,yes,2", "yes/v.nii.gz,no,0")
    samples, image_cache = load_dataset(manifest, 224)
    assert samples.patient.isna().all()  # Another volume may belong to the same patient.
    assert samples.group.tolist() == [0, 0]
    assert np.array_equal(image_cache.pixels, [make_phantom(2), make_phantom(0)])


def test_load_samples_error_lists_all_unreadable_files(corrupt_directory):
    with pytest.raises(EndecError, match=r"(?s)2 of 4.*1\.png: the file is empty.*0\.png.*skip_unreadable"):
        group_samples(corrupt_directory)


def test_load_samples_excludes_unreadable_files_with_skip_unreadable(corrupt_directory):
    samples = group_samples(corrupt_directory, skip_unreadable=True)
    assert samples.exclusion_reason.tolist() == ["", ExclusionReason.UNREADABLE, ExclusionReason.UNREADABLE, ""]
    assert samples.error_message.tolist() == ["", "the file is empty", "the file is empty", ""]


def test_load_samples_groups_renamed_real_copies_with_originals(extract_real_dataset, tmp_path):
    (tmp_path / "any").mkdir()
    paths = np.random.default_rng(0).permutation(sorted(extract_real_dataset("crystal-clean-sample").rglob("*.jpg")))
    for number, path in enumerate(paths):
        shutil.copy(path, tmp_path / "any" / f"{number}.jpg")
    stems = pd.Series([path.stem for path in paths])
    names = stems.str.extract(r"(?P<source>._\d+)_?(?P<augmentation>\w\w)?").fillna("original")
    names["group"] = group_samples(tmp_path).group
    groups = names.pivot(index="source", columns="augmentation", values="group")
    is_with_original = groups[["BR", "DA", "HF", "VF", "RO", "SP"]].eq(groups.original, axis=0)
    assert is_with_original.to_numpy().mean() >= 0.99
    assert groups.original.nunique() >= 70
