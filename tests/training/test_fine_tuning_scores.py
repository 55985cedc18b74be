"""The validation scores of the `init` model."""

from types import SimpleNamespace

import pytest
from command_capture import capture_command
from helpers import CLASSES, make_image_directory

from endec.evaluation.result import Result
from endec.report import figure_switch
from endec.train import train

pytestmark = pytest.mark.usefixtures("disable_figures")


@pytest.fixture(scope="module")
def degraded_run(demo_run_directory, fast_overrides, tmp_path_factory):
    """A run whose learning rate destroys the demo model."""
    directory = tmp_path_factory.mktemp("run")
    overrides = [f"init={demo_run_directory}", "optimizer.lr=0.1", "data.val=0.4", "trainer.max_epochs=1"]
    with figure_switch.disable_figures():
        output = capture_command("train", *fast_overrides, *overrides, f"run_dir={directory}")
    return SimpleNamespace(result=Result(directory), output=output)


@pytest.fixture
def initial_run_directory(custom_model_overrides, tmp_path):
    root = make_image_directory(tmp_path / "pretraining", ["glioma", "normal"], 8, start=500)
    return train(*custom_model_overrides, "data=folder", f"data.root={root}").directory


def test_fine_tuning_logs_initial_accuracy_before_training(degraded_run):
    accuracy = degraded_run.result.metrics["fine_tuning"]["initial"]["accuracy"]
    assert f"validation split: accuracy {accuracy:.1%}" in degraded_run.output.partition("epoch   1")[0]


def test_fine_tuning_stores_trained_validation_accuracy(degraded_run):
    result = degraded_run.result
    assert result.metrics["fine_tuning"]["trained"]["accuracy"] == pytest.approx(result.validation_accuracy)


def test_fine_tuning_report_notes_lower_accuracy(degraded_run):
    assert "Training made the model worse in accuracy" in degraded_run.result.report_path.read_text()


def test_fine_tuning_omits_note_for_unchanged_model(custom_model_overrides, initial_run_directory, tmp_path):
    root = make_image_directory(tmp_path / "new", ["glioma", "normal"], 8)
    result = train(
        *custom_model_overrides,
        "data=folder",
        f"data.root={root}",
        f"init={initial_run_directory}",
        "optimizer.lr=1e-9",
    )
    assert result.metrics["fine_tuning"]["initial"] == result.metrics["fine_tuning"]["trained"]
    assert "made the model worse" not in result.report_path.read_text()


def test_fine_tuning_scores_new_classes_as_binary(custom_model_overrides, initial_run_directory):
    result = train(*custom_model_overrides, f"init={initial_run_directory}")
    assert result.metrics["classes"] == CLASSES
    assert result.metrics["fine_tuning"]["binary"]


def test_fine_tuning_keeps_scores_when_resumed_without_init(custom_model_overrides, initial_run_directory):
    result = train(*custom_model_overrides, f"init={initial_run_directory}")
    expected = result.metrics["fine_tuning"]["initial"]
    (initial_run_directory / "model.safetensors").unlink()
    resumed_result = train(f"resume={result.directory}", "trainer.max_epochs=3", allow_import="mynet.Small")
    assert resumed_result.metrics["fine_tuning"]["initial"] == expected


def test_fine_tuning_pools_scores_of_folds(custom_model_overrides, initial_run_directory):
    result = train(*custom_model_overrides, f"init={initial_run_directory}", "folds=2")
    folds = [Result(directory).metrics["fine_tuning"] for directory in result.directory.glob("fold-*")]
    assert result.metrics["fine_tuning"]["initial"]["count"] == sum(fold["initial"]["count"] for fold in folds)


def test_fine_tuning_scores_dice_of_packaged_model(tmp_path):
    overrides = ["experiment=demo", "data.phantoms=8", "model.outline=true", "trainer.max_epochs=1"]
    scores = train(*overrides, "init=packaged", f"run_dir={tmp_path}").metrics["fine_tuning"]
    assert 0 <= scores["initial"]["dice"] <= 1
    assert 0 <= scores["trained"]["dice"] <= 1
