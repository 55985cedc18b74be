import contextlib
import io

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSES, make_phantom, run_python, save_image, save_nifti, save_scanner_export

from endec.__main__ import main
from endec.inference.prediction import Status

TRAINING_LIBRARIES = {"lightning", "torchmetrics", "hydra", "pandas", "numba", "matplotlib", "cv2", "scipy"}


def run_predict(*args, status=0):
    """Run `predict` and return its output. Unlike `run_cli`, this works in module-scoped fixtures."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        assert main(["predict", *map(str, args)]) == status, output.getvalue()
    return output.getvalue()


@pytest.fixture(scope="module")
def error_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unreadable")
    save_image(directory / "inputs/b.png", make_phantom(0))
    (directory / "inputs/a.png").write_bytes(b"")
    return directory


@pytest.fixture(scope="module")
def error_output(error_directory, demo_run_directory):
    """The output for an empty, a valid and a missing file. out.csv and out.html are in `error_directory`."""
    paths = [error_directory / "inputs", error_directory / "missing.png"]
    flags = ["--csv", error_directory / "out.csv", "--report", error_directory / "out.html"]
    return run_predict(*paths, "--model", demo_run_directory, *flags, status=1)


@pytest.fixture(scope="module")
def scanner_directory(tmp_path_factory):
    """Two DICOM series among other DICOM files, and a NIfTI copy of the first with its mask."""
    slices = np.stack([make_phantom(seed) for seed in range(8)])
    directory = save_scanner_export(tmp_path_factory.mktemp("scanner") / "export", slices.T)
    save_nifti(directory / "v.nii.gz", slices)
    save_nifti(directory / "v_mask.nii.gz", (slices > 200).astype(np.uint8))
    return directory


@pytest.fixture(scope="module")
def scanner_output(scanner_directory, demo_run_directory):
    """The output for `scanner_directory`. volumes.csv is beside that directory."""
    model_path = demo_run_directory / "model.safetensors"
    return run_predict(scanner_directory, "--model", model_path, "--volumes", scanner_directory.parent / "volumes.csv")


def test_predict_reproduces_run_predictions(demo_run_directory, tmp_path):
    expected = pd.read_csv(demo_run_directory / "predictions.csv")
    run_predict(*expected.path, "--model", demo_run_directory, "--csv", tmp_path / "out.csv")
    columns = ["path", "slice", "label", "confidence", *(f"p_{name}" for name in CLASSES), "status", "note"]
    columns += ["tumor_probability", "detection_status"]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected[columns], atol=1e-5)


@pytest.mark.usefixtures("error_output")
def test_predict_continues_after_unreadable_input(error_directory):
    predictions = pd.read_csv(error_directory / "out.csv")
    assert (predictions.status == Status.ERROR).tolist() == [True, False, True]
    assert predictions.label.notna().tolist() == [False, True, False]


def test_predict_prints_read_error(error_output):
    assert "a.png: the file is empty" in error_output


@pytest.mark.usefixtures("error_output")
def test_predict_report_includes_read_error(error_directory):
    assert "the file is empty" in (error_directory / "out.html").read_text(encoding="utf-8")


def test_predict_does_not_overwrite_input(demo_run_directory, tmp_path):
    path = save_image(tmp_path / "a.png", make_phantom(0))
    output = run_predict(tmp_path, "--model", demo_run_directory, "--csv", path, status=1)
    assert "was not written by endec as a table of slices" in output


def test_predict_prints_slice_rows(scanner_output):
    assert "v.nii.gz slice 2\t" in scanner_output


def test_predict_prints_one_summary_per_volume(scanner_output):
    assert scanner_output.count("not a diagnosis") == 3


def test_predict_counts_skipped_files(scanner_output):
    assert "Skipped: 2 DICOM scouts" in scanner_output
    assert "1 mask" in scanner_output


def test_predict_omits_patient_name(scanner_output):
    assert "Doe" not in scanner_output


@pytest.mark.usefixtures("scanner_output")
def test_predict_treats_series_like_its_nifti_copy(scanner_directory):
    volumes = pd.read_csv(scanner_directory.parent / "volumes.csv")
    assert volumes.slices.tolist() == [8, 8, 8]
    matches_nifti = (volumes.confidence - volumes.confidence[2]).abs() < 1e-5
    assert matches_nifti.sum() >= 2


def test_predict_groups_listed_files_into_series(scanner_directory, demo_run_directory, tmp_path):
    table_path = tmp_path / "volumes.csv"
    run_predict(scanner_directory / "v.nii.gz", "--model", demo_run_directory, "--volumes", table_path)
    paths = (scanner_directory / "DICOM").iterdir()
    run_predict(*paths, "--model", demo_run_directory, "--volumes", table_path)
    assert len(pd.read_csv(table_path)) == 2


def test_predict_masks_requires_segmentation_head(scanner_directory, demo_run_directory, tmp_path):
    output = run_predict(scanner_directory, "--model", demo_run_directory, "--masks", tmp_path / "masks", status=1)
    assert "has no segmentation head" in output


def test_predict_rejects_path_with_only_skipped_files(scanner_directory, demo_run_directory):
    output = run_predict(scanner_directory / "DICOM/SCOUT", "--model", demo_run_directory, status=1)
    assert "There are no images" in output


def test_predict_imports_no_training_library_for_one_image(demo_run_directory, tmp_path):
    code = "import sys, endec.predict; endec.predict.main(sys.argv[1:]); print(*sys.modules)"
    image_path = save_image(tmp_path / "a.png", make_phantom(0))
    module_names = set(run_python(code, image_path, "--model", demo_run_directory).split())
    assert "safetensors" in module_names
    assert not TRAINING_LIBRARIES & module_names
