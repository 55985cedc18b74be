import contextlib
import io
import json
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import make_image_directory, save_image

from endec import Classifier
from endec.__main__ import main
from endec.io.reader import read_image
from endec.report.figure_switch import disable_figures

DEMO_IMAGE_COUNT = 400


def run_evaluate(data, model, output_directory, *options):
    """Run the command without figures, and return its metrics, predictions and terminal output."""
    arguments = ["evaluate", data, "--model", model, "--out", output_directory, *options]
    output = io.StringIO()
    with disable_figures(), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        exit_status = main(list(map(str, arguments)))
    assert exit_status == 0, output.getvalue()
    return SimpleNamespace(
        metrics=json.loads((output_directory / "metrics.json").read_bytes()),
        predictions=pd.read_csv(output_directory / "predictions.csv"),
        output=output.getvalue(),
    )


@pytest.fixture(scope="module")
def own_split_evaluation(demo_run_directory, tmp_path_factory):
    return run_evaluate(demo_run_directory / "split.csv", demo_run_directory, tmp_path_factory.mktemp("out"))


@pytest.fixture(scope="module")
def patient_dataset(demo_run_directory, tmp_path_factory):
    """Three patients with three images each. The first also has a flipped training image of the demo run."""
    root = make_image_directory(tmp_path_factory.mktemp("data"), ["glioma/p1", "glioma/p2", "no_tumor/p3"], 3)
    split = pd.read_csv(demo_run_directory / "split.csv")
    training_path = split.query("split == 'train' and label == 'glioma'").path.iloc[0]
    save_image(root / "glioma/p1/flipped.jpg", read_image(training_path).slices[0, :, ::-1])
    return root


@pytest.fixture(scope="module")
def patient_evaluation(patient_dataset, demo_run_directory, tmp_path_factory):
    options = ["--layout", "class/patient", "--robustness"]
    return run_evaluate(patient_dataset, demo_run_directory, tmp_path_factory.mktemp("out"), *options)


@pytest.fixture(scope="module")
def binary_dataset(tmp_path_factory):
    root = make_image_directory(tmp_path_factory.mktemp("data"), ["meningioma", "normal"], 6)
    (root / "meningioma").rename(root / "yes")
    (root / "normal").rename(root / "no")
    return root


@pytest.fixture(scope="module")
def binary_evaluation(binary_dataset, demo_run_directory, tmp_path_factory):
    return run_evaluate(binary_dataset, demo_run_directory, tmp_path_factory.mktemp("out"))


def test_evaluate_scores_only_test_split_of_own_run(own_split_evaluation, demo_run_directory):
    expected = json.loads((demo_run_directory / "metrics.json").read_bytes())["test"]
    assert own_split_evaluation.metrics["test"]["confusion"] == expected["confusion"]
    assert own_split_evaluation.metrics["seen"]["images"] == DEMO_IMAGE_COUNT - expected["count"]


def test_evaluate_reports_synthetic_data(own_split_evaluation):
    assert own_split_evaluation.metrics["synthetic"]
    assert "synthetic images" in own_split_evaluation.output


def test_evaluate_recognizes_all_columns_of_stored_split(own_split_evaluation):
    assert "ignored" not in own_split_evaluation.output.lower()


def test_evaluate_excludes_flipped_training_image_with_its_patient(patient_evaluation):
    metrics = patient_evaluation.metrics
    assert metrics["seen"] == {"images": 1, "related": 3}
    assert metrics["test"]["count"] == 6
    assert metrics["test"]["by_patient"]["count"] == 2
    assert "Excluded from this result: 1 image matching" in patient_evaluation.output


def test_evaluate_robustness_scores_each_corruption(patient_evaluation):
    corruption_types = {name.split()[0].strip(",") for name in patient_evaluation.metrics["robustness"]}
    assert corruption_types == {"noise", "blur", "contrast", "rotation"}


def test_evaluate_warns_without_fingerprints(patient_dataset, demo_run_directory, tmp_path):
    model_path = shutil.copy(demo_run_directory / "model.safetensors", tmp_path)
    evaluation = run_evaluate(patient_dataset, model_path, tmp_path / "out", "--layout", "class/patient")
    assert evaluation.metrics["seen"] is None
    assert "may include its training images" in evaluation.output


def test_evaluate_maps_yes_and_no_to_binary_classes(binary_evaluation):
    assert binary_evaluation.metrics["classes"] == ["normal", "tumor"]
    assert binary_evaluation.predictions.truth.tolist() == ["normal"] * 6 + ["tumor"] * 6


def test_evaluate_binary_predictions_match_predict(binary_evaluation, binary_dataset, demo_run_directory):
    predictions = binary_evaluation.predictions
    expected = Classifier.load(demo_run_directory).predict(binary_dataset)
    expected_accuracy = ((expected.label == "normal") == (predictions.truth == "normal")).mean()
    assert predictions.p_normal.tolist() == pytest.approx(expected.p_normal, abs=1e-5)
    assert binary_evaluation.metrics["test"]["accuracy"] == expected_accuracy


def test_evaluate_binary_probabilities_sum_to_one(binary_evaluation):
    predictions = binary_evaluation.predictions
    assert (predictions.p_normal + predictions.p_tumor).tolist() == pytest.approx([1] * 12)


def test_evaluate_rejects_unknown_label(run_cli, demo_run_directory, tmp_path):
    root = make_image_directory(tmp_path / "data", ["glioma", "cyst"], 1)
    output = run_cli("evaluate", root, "--model", demo_run_directory, "--out", tmp_path / "out", status=1)
    assert "Unknown label 'cyst'" in output


def test_evaluate_rejects_non_empty_output_directory(run_cli, demo_run_directory):
    manifest_path = demo_run_directory / "split.csv"
    output = run_cli("evaluate", manifest_path, "--model", demo_run_directory, "--out", demo_run_directory, status=1)
    assert "is not empty" in output
