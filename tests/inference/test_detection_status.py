import json

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from helpers import make_phantom, save_image, save_nifti, save_series
from torch import nn

from endec import Classifier
from endec.evaluate import evaluate
from endec.evaluation.result import Result
from endec.inference.model_file import load_model, save_model

CLASSES = ["glioma", "meningioma", "normal"]
DETECTION_COLUMNS = ["tumor_probability", "detection_status"]
CERTAIN_NORMAL = (0.01, 0.01, 0.98)
UNCERTAIN_TYPE = (0.5, 0.49, 0.01)
UNCERTAIN_TUMOR = (0.45, 0.1, 0.45 - 1e-4)


class ConstantModule(nn.Module):
    """A module that predicts the same probabilities for every image."""

    def __init__(self, probabilities):
        super().__init__()
        self.logits = nn.Parameter(torch.tensor(probabilities).log())

    def forward(self, images):
        return self.logits.expand(len(images), -1)


def load_constant_classifier(probabilities, classes=CLASSES):
    return Classifier.load(ConstantModule(probabilities), classes=classes)


def make_volume():
    return np.stack([make_phantom(seed) for seed in range(3)])


@pytest.mark.parametrize("method_name", ["predict", "predict_volumes"])
@pytest.mark.parametrize(
    ("probabilities", "expected_statuses"),
    [
        ((0.98, 0.01, 0.01), ("ok", "ok")),
        (UNCERTAIN_TYPE, ("uncertain", "ok")),
        (UNCERTAIN_TUMOR, ("uncertain", "uncertain")),
        (CERTAIN_NORMAL, ("ok", "ok")),
        ((0.23, 0.22, 0.55), ("uncertain", "uncertain")),
    ],
)
def test_detection_status_ignores_tumor_type(method_name, probabilities, expected_statuses):
    row = getattr(load_constant_classifier(probabilities), method_name)(make_volume()).iloc[0]
    assert (row.status, row.detection_status) == expected_statuses
    assert row.tumor_probability == pytest.approx(1 - probabilities[-1], abs=1e-3)


@pytest.mark.parametrize("method_name", ["predict", "predict_volumes"])
def test_detection_columns_are_last(method_name):
    table = getattr(load_constant_classifier(UNCERTAIN_TYPE), method_name)(make_volume())
    assert table.columns[-3:].tolist() == ["note", *DETECTION_COLUMNS]


@pytest.mark.parametrize("method_name", ["predict", "predict_volumes"])
def test_detection_columns_are_empty_without_normal_class(method_name):
    classifier = load_constant_classifier((0.9, 0.1), ["glioma", "meningioma"])
    assert getattr(classifier, method_name)(make_volume())[DETECTION_COLUMNS].isna().all(axis=None)


def test_detection_status_is_unfamiliar_for_blank_image():
    prediction = next(load_constant_classifier(UNCERTAIN_TYPE).stream(np.full((64, 64), 9, np.uint8)))
    assert prediction.detection_status == "unfamiliar"


def test_predict_prints_detection_of_volume(run_cli, tmp_path):
    volume_path = save_nifti(tmp_path / "scan.nii.gz", make_volume())
    row = Classifier.load().predict_volumes(volume_path).iloc[0]
    expected = f"tumor probability {row.tumor_probability:.1%}, detection {row.detection_status}"
    assert expected in run_cli("predict", volume_path)


@pytest.fixture
def incomplete_series_directory(tmp_path):
    """A DICOM series in the class directory `normal`, without one of its inner slices."""
    voxels = np.stack([make_phantom(seed) for seed in range(7)], axis=-1).astype(np.uint16)
    directory = save_series(tmp_path / "data/normal/series", voxels)
    paths = sorted(directory.iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2])
    paths[3].unlink()
    return directory


def test_incomplete_series_is_never_normal(incomplete_series_directory):
    row = load_constant_classifier(CERTAIN_NORMAL).predict_volumes(incomplete_series_directory).iloc[0]
    assert row[["label", "confidence", "tumor_probability"]].isna().all()
    assert (row.status, row.detection_status) == ("uncertain", "uncertain")
    assert "the series is incomplete" in row.note


def test_incomplete_series_keeps_tumor_label(incomplete_series_directory):
    assert load_constant_classifier(UNCERTAIN_TYPE).predict_volumes(incomplete_series_directory).label[0] == "glioma"


@pytest.mark.usefixtures("disable_figures")
def test_evaluate_gives_incomplete_series_no_label(incomplete_series_directory, tmp_path):
    save_image(tmp_path / "data/glioma/a.png", make_phantom(11, "glioma"))
    manifest_path = tmp_path / "data/manifest.csv"
    manifest_path.write_text(f"path,label\nglioma/a.png,glioma\n{incomplete_series_directory},normal\n")
    result = evaluate(manifest_path, load_constant_classifier(CERTAIN_NORMAL), out=tmp_path / "evaluation")
    assert result.volumes[["label", "status"]].to_numpy().tolist() == [["", "uncertain"]]


def test_train_stores_fitted_detection_threshold(demo_run_directory):
    expected = json.loads((demo_run_directory / "metrics.json").read_text())["calibration"]["detection_threshold"]
    assert Classifier.load(demo_run_directory).detection_threshold == expected


@pytest.mark.parametrize(("tumor_confidence_threshold", "expected"), [(0.0, 0.8), (0.9, 0.9)])
def test_detection_threshold_defaults_to_threshold_of_one_type(tmp_path, tumor_confidence_threshold, expected):
    model = load_model(None)
    model.calibration.confidence_threshold = 0.8
    model.calibration.tumor_confidence_threshold = tumor_confidence_threshold
    save_model(tmp_path / "model.safetensors", model)
    assert Classifier.load(tmp_path).detection_threshold == expected


def test_result_reads_tables_without_detection_columns(demo_run_directory, tmp_path):
    table = pd.read_csv(demo_run_directory / "predictions.csv")
    table.drop(columns=DETECTION_COLUMNS).to_csv(tmp_path / "predictions.csv", index=False)
    assert Result(tmp_path).predictions.confidence.tolist() == table.confidence.tolist()


@pytest.fixture
def evaluate_yes_no(tmp_path, disable_figures):
    """A function that evaluates constant probabilities on a yes/no dataset of two images and one volume."""
    save_image(tmp_path / "data/no/a.png", make_phantom(10))
    save_image(tmp_path / "data/yes/b.png", make_phantom(11, "glioma"))
    save_nifti(tmp_path / "data/no/c.nii.gz", make_volume())
    return lambda probabilities: evaluate(
        tmp_path / "data", load_constant_classifier(probabilities), out=tmp_path / "o"
    )


def test_evaluate_yes_no_reports_binary_decision(evaluate_yes_no):
    result = evaluate_yes_no(UNCERTAIN_TYPE)
    for table in (result.predictions, result.volumes):
        assert table[["label", "confidence", "status"]].drop_duplicates().to_numpy().tolist() == [["tumor", 0.99, "ok"]]
        assert set(table.note.str.contains("confidence below")) == {False}
        assert table.columns[-2:].tolist() == DETECTION_COLUMNS


def test_evaluate_yes_no_explains_uncertain_detection(evaluate_yes_no):
    predictions = evaluate_yes_no(UNCERTAIN_TUMOR).predictions
    assert set(predictions.status) == {"uncertain"}
    assert set(predictions.note) == {"confidence below 0.60; the model is not calibrated"}


def test_evaluate_scores_detection_status(evaluate_yes_no):
    detection_metrics = evaluate_yes_no(UNCERTAIN_TYPE).metrics["test"]["tumour"]["detection"]
    assert detection_metrics == {"ok_fraction": 1, "false_positive_rate": 1, "false_negative_rate": 0}
