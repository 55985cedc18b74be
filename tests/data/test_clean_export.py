import contextlib
import io
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSES, make_image_directory, make_phantom, save_dicom, save_image
from PIL import Image
from torchvision.datasets import ImageFolder

from endec.__main__ import main
from endec.audit import audit
from endec.config import DataConfig
from endec.data.exclusion import select_included
from endec.data.pipeline import prepare_data
from endec.errors import EndecError

SPLIT_SEED = 7
DICOM_SEED = 60
EXPORTED_COUNT = 29


class Export(NamedTuple):
    source_directory: Path
    directory: Path
    manifest: pd.DataFrame
    output: str


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """The export of a dataset with duplicates, a label conflict, a DICOM file and a file without an extension."""
    root = tmp_path_factory.mktemp("export")
    source_directory = make_image_directory(root / "dataset", CLASSES, 6)
    for i in range(5):  # additional gliomas, which training would undersample, each with a mirrored duplicate
        image = make_phantom(50 + i, "glioma")
        save_image(source_directory / "glioma" / f"extra{i}.jpg", image)
        save_image(source_directory / "glioma" / f"extra{i}.png", np.fliplr(image))
    shutil.copy(source_directory / "normal/0.png", source_directory / "pituitary/mislabeled.png")
    save_dicom(source_directory / "normal" / "IM1", make_phantom(DICOM_SEED))
    (source_directory / "normal/1.png").rename(source_directory / "normal/no extension")

    arguments = ["audit", source_directory, "--out", root / "audit", "--export", root / "clean", "--seed", SPLIT_SEED]
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        assert main([str(argument) for argument in arguments]) == 0
    return Export(source_directory, root / "clean", pd.read_csv(root / "clean/manifest.csv"), stdout.getvalue())


def test_export_excludes_duplicate_or_conflicting_images(export):
    assert len(export.manifest) == EXPORTED_COUNT
    assert len(pd.read_csv(export.directory / "left_out.csv")) == 7


def test_export_converts_dicom_to_png(export):
    (converted_path,) = export.manifest.path[export.manifest.converted]
    assert np.array_equal(Image.open(export.directory / converted_path), make_phantom(DICOM_SEED))
    assert "Converted 1 image to PNG" in export.output


def test_export_copies_portable_files_unchanged(export):
    for row in export.manifest[~export.manifest.converted].itertuples():
        assert (export.directory / row.path).read_bytes() == Path(row.origin).read_bytes()


def test_export_uses_training_split(export):
    config = DataConfig(source="folder", root=str(export.source_directory), split_seed=SPLIT_SEED, balance="none")
    split_by_path = select_included(prepare_data(config, 224).samples).set_index("path").split
    assert export.manifest.origin.map(split_by_path).tolist() == export.manifest.split.tolist()


def test_export_loads_with_torchvision(export):
    for split, rows in export.manifest.groupby("split"):
        dataset = ImageFolder(export.directory / split)
        assert dataset.classes == CLASSES
        assert len(list(dataset)) == len(rows)


def test_export_passes_audit(export, tmp_path):
    summary = audit(export.directory, tmp_path / "audit").summary
    assert summary["files"] == EXPORTED_COUNT
    assert summary["copies"] == 0
    assert summary["conflicts"] == []
    assert summary["leaks"]["test"]["related"] == 0


def test_export_rejects_non_empty_directory(export, tmp_path):
    with pytest.raises(EndecError, match="not empty"):
        audit(export.source_directory, tmp_path / "audit", export=export.directory)


def test_export_rejects_parent_of_audit_directory(export, tmp_path):
    with pytest.raises(EndecError, match="--out must be outside"):
        audit(export.source_directory, tmp_path / "clean/audit", export=tmp_path / "clean")


def test_export_sanitizes_class_names(tmp_path):
    make_image_directory(tmp_path, ["x"], 8)
    labels = ["../../up", "a/b"]
    rows = [f"x/{i}.png,{labels[i % 2]}" for i in range(8)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    audit(tmp_path / "labels.csv", tmp_path / "audit", export=tmp_path / "clean")
    assert len(list(tmp_path.glob("clean/*/*/*.png"))) == 8
    assert sorted(path.name for path in (tmp_path / "clean/test").iterdir()) == ["_.._up", "a_b"]
