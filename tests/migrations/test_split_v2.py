import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import make_phantom, save_image, save_series

from endec.config import DataConfig
from endec.data.duplicates.groups import load_samples
from endec.data.exclusion import select_included
from endec.data.image_cache import compute_digest
from endec.data.pipeline import prepare_data
from endec.data.sources.dataset_loading import read_labeled_dataset
from endec.data.stored_split import StoredSplit
from endec.errors import EndecError
from endec.io.intensity import to_uint8
from endec.io.reader import read_image

SIZE = 32


def make_slices(count):
    return np.stack([make_phantom(20 + index)[::7, ::7] for index in range(count)])


def build_row(path, image, slice_index=None, label="normal", split="train"):
    return {"path": str(path), "label": label, "split": split, "slice": slice_index, "digest": compute_digest(image)}


def save_thin_sagittal_volume(directory):
    slices = make_slices(12)
    path = directory / "a.nii"
    nibabel.save(nibabel.Nifti1Image(slices[::-1, ::-1, ::-1].transpose(0, 2, 1), np.diag([1.6, 1, 1, 1])), path)
    return [build_row(path, image, index) for index, image in enumerate(slices)]


def save_normal_series(directory):
    voxels = make_slices(6).T * np.arange(3, 9, dtype=np.uint16)
    paths = sorted(save_series(directory / "series", voxels).iterdir())
    return [build_row(path, read_image(str(path)).slices[0]) for path in paths]


def save_tumor_series(directory):
    return [row | {"label": "glioma"} for row in save_normal_series(directory.with_name("glioma"))]


def save_z_scored_volume(directory):
    values = np.pad(make_slices(4)[:, 8:-8, 8:-8] - np.float32(99.5), ((0, 0), (8, 8), (8, 8)))
    values[:, 9:12, 9:20] = 80
    path = directory / "a.nii"
    nibabel.save(nibabel.Nifti1Image(values.T, np.diag([-1, -1, 5, 1])), path)
    return [build_row(path, image, index) for index, image in enumerate(to_uint8(values))]


def save_format_2_run(root, save_input):
    """Write a dataset and the split.csv that release 0.3.0 writes for it, and return the rows of the split."""
    rows = []
    for index, split in enumerate(["train", "val", "test"] * 2):
        label = "glioma" if index < 3 else "normal"
        image = make_phantom(index, label)
        rows.append(build_row(save_image(root / "data" / label / f"{index}.png", image), image, None, label, split))
    rows += save_input(root / "data/normal")
    table = pd.DataFrame(rows).astype({"slice": "Int64"})
    table = table.assign(group=table.index, picture=table.index, reader=2)
    table.to_csv(root / "split.csv", index=False)
    return table


def resume_data(root):
    config = DataConfig(source="folder", root=str(root / "data"))
    return select_included(prepare_data(config, SIZE, stored_split=StoredSplit.read(root)).samples)


@pytest.mark.parametrize(
    "save_input", [save_thin_sagittal_volume, save_normal_series, save_tumor_series, save_z_scored_volume]
)
def test_format_2_run_resumes_with_its_samples(tmp_path, save_input):
    expected = save_format_2_run(tmp_path, save_input)
    samples = resume_data(tmp_path)
    assert samples.value_counts(["label", "split"]).to_dict() == expected.value_counts(["label", "split"]).to_dict()


def test_format_2_run_resumes_with_stored_plane(tmp_path):
    expected = save_format_2_run(tmp_path, save_thin_sagittal_volume)
    assert sorted(resume_data(tmp_path).digest) == sorted(expected.digest)


def test_format_2_split_as_manifest_has_stored_plane(tmp_path):
    expected = save_format_2_run(tmp_path, save_thin_sagittal_volume)
    samples, _ = load_samples(read_labeled_dataset(str(tmp_path / "split.csv")).table, SIZE)
    assert samples.digest.tolist() == expected.digest.tolist()


def test_manifest_selects_plane_by_suffix(tmp_path):
    expected = save_thin_sagittal_volume(tmp_path)[5]["digest"]
    (tmp_path / "manifest.csv").write_text("path,label,slice\na.nii#sagittal,glioma,5\n")
    samples, _ = load_samples(read_labeled_dataset(str(tmp_path / "manifest.csv")).table, SIZE)
    assert samples.digest.tolist() == [expected]


def test_format_2_run_rejects_changed_file_of_series(tmp_path):
    save_format_2_run(tmp_path, save_normal_series)
    save_series(tmp_path / "data/normal/series", make_slices(6).T.astype(np.uint16)[::-1])
    with pytest.raises(EndecError, match="The dataset has changed"):
        resume_data(tmp_path)
