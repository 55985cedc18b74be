"""Training with an existing teacher, and with one that the run trains first."""

import shutil
import subprocess

import pandas as pd
import pytest
import torch
import yaml
from helpers import build_command, use_tiny_teacher

from endec.data.duplicates.training_fingerprints import TrainingFingerprints
from endec.data.exclusion import ExclusionReason
from endec.evaluation.result import Result
from endec.models import EnDeC, ScanModel
from endec.report import figure_switch
from endec.train import train

pytestmark = pytest.mark.usefixtures("disable_figures")

ONE_EPOCH = "trainer.max_epochs=1"
AUTO_TEACHER_OVERRIDES = ["experiment=best", "trainer.max_epochs=3"]
# A large test split with another seed, so that the teacher was trained on some but not all of its images.
OVERLAPPING_SPLIT_OVERRIDES = ["data.test=0.6", "data.split_seed=1"]
EXCLUSION_MESSAGE = ExclusionReason.IN_PRETRAINING_SET.description


@pytest.fixture(scope="module")
def teacher_directory(fast_overrides, tmp_path_factory):
    """The directory of two folds of a tiny timm model."""
    directory = tmp_path_factory.mktemp("runs") / "teacher (1)"
    model_overrides = ["model=timm", "model.name=test_efficientnet", "model.pretrained=false"]
    with figure_switch.disable_figures():
        train(*fast_overrides, *model_overrides, ONE_EPOCH, "folds=2", f"run_dir={directory}")
    return directory


@pytest.fixture(scope="module")
def auto_teacher_run(fast_overrides, tmp_path_factory):
    """The directory of an uninterrupted run with `teacher=auto`."""
    directory = tmp_path_factory.mktemp("auto_teacher")
    with pytest.MonkeyPatch.context() as patch, figure_switch.disable_figures():
        use_tiny_teacher(patch)
        train(*fast_overrides, *AUTO_TEACHER_OVERRIDES, f"run_dir={directory}")
    return directory


def read_test_paths(run_directory):
    """Return the paths of the images that a run was tested on."""
    return set(pd.read_csv(run_directory / "predictions.csv").path)


def test_student_folds_use_matching_teacher_folds(run_cli, fast_overrides, teacher_directory, tmp_path):
    overrides = [ONE_EPOCH, "folds=2", f"teacher={teacher_directory}", f"run_dir={tmp_path}"]
    assert EXCLUSION_MESSAGE not in run_cli("train", *fast_overrides, *overrides)
    assert read_test_paths(tmp_path / "fold-2") == read_test_paths(teacher_directory / "fold-2")


def test_distillation_weight_changes_student_weights(fast_overrides, teacher_directory, tmp_path):
    overrides = [*fast_overrides, ONE_EPOCH, *OVERLAPPING_SPLIT_OVERRIDES, f"teacher={teacher_directory / 'fold-1'}"]
    default_result = train(*overrides, f"run_dir={tmp_path / 'default'}")
    weighted_result = train(*overrides, "distillation=10", f"run_dir={tmp_path / 'weighted'}")
    default_network = EnDeC.from_pretrained(default_result.directory).net
    weighted_network = EnDeC.from_pretrained(weighted_result.directory).net
    assert not default_network.C4.weight.equal(weighted_network.C4.weight)


def test_student_model_omits_distillation_parameters(auto_teacher_run):
    assert sum(parameter.numel() for parameter in EnDeC.from_pretrained(auto_teacher_run).parameters()) == 959_908


def test_student_test_split_excludes_teacher_training_images(run_cli, fast_overrides, teacher_directory, tmp_path):
    teacher_fold = teacher_directory / "fold-1"
    overrides = [ONE_EPOCH, *OVERLAPPING_SPLIT_OVERRIDES, f"teacher={teacher_fold}", f"run_dir={tmp_path}"]
    assert EXCLUSION_MESSAGE in run_cli("train", *fast_overrides, *overrides)
    assert read_test_paths(tmp_path) <= read_test_paths(teacher_fold)
    teacher_fingerprints = TrainingFingerprints.load(teacher_fold / "model.fingerprints")
    student_fingerprints = TrainingFingerprints.load(tmp_path / "model.fingerprints")
    assert set(teacher_fingerprints.contents.thumbnails) < set(student_fingerprints.contents.thumbnails)


@pytest.mark.parametrize(
    ("override_templates", "expected_message"),
    [
        (["teacher={endec_run}"], "is not a timm model"),
        (["teacher={model_without_fingerprints}"], "may have been trained on the test set"),
        (["teacher={cross_validation_run}"], "Choose one of its runs"),
        (["teacher=auto", "model=standard_cnn"], "teacher requires model=endec"),
    ],
)
def test_train_rejects_invalid_teacher_before_writing(
    run_cli, fast_overrides, teacher_directory, demo_run_directory, tmp_path, override_templates, expected_message
):
    teacher_paths = {
        "endec_run": demo_run_directory,
        "model_without_fingerprints": shutil.copy(teacher_directory / "fold-1/model.safetensors", tmp_path),
        "cross_validation_run": teacher_directory,
    }
    overrides = [template.format(**teacher_paths) for template in override_templates]
    assert expected_message in run_cli("train", *fast_overrides, *overrides, f"run_dir={tmp_path / 'run'}", status=1)
    assert not (tmp_path / "run/config.yaml").exists()


def test_auto_teacher_uses_student_split(auto_teacher_run):
    assert (auto_teacher_run / "teacher/split.csv").read_bytes() == (auto_teacher_run / "split.csv").read_bytes()


def test_auto_teacher_is_expanded_in_stored_config(auto_teacher_run):
    config = yaml.safe_load((auto_teacher_run / "config.yaml").read_bytes())
    assert config["teacher"]["model"]["name"] == "efficientnet_b0"


def test_best_preset_saves_last_epoch_with_corrected_class_prior(auto_teacher_run):
    assert Result(auto_teacher_run).metrics["training"]["best"]["epoch"] == 3
    checkpoint_path = auto_teacher_run / "checkpoints/last.ckpt"
    last_layer = EnDeC.load_from_checkpoint(checkpoint_path, weights_only=True, map_location="cpu").net.F2
    saved_layer = EnDeC.from_pretrained(auto_teacher_run).net.F2
    assert saved_layer.weight.equal(last_layer.weight)
    assert (last_layer.bias - saved_layer.bias).exp().tolist() == pytest.approx([1.1, 1.1, 0.8, 1])


def test_resume_reproduces_weights_with_auto_teacher(run_cli, fast_overrides, auto_teacher_run, tmp_path, monkeypatch):
    def interrupt_second_epoch(model):
        if model.current_epoch == 1:
            raise KeyboardInterrupt

    use_tiny_teacher(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(ScanModel, "on_train_epoch_start", interrupt_second_epoch)
        run_cli("train", *fast_overrides, *AUTO_TEACHER_OVERRIDES, f"run_dir={tmp_path}", status=130)
    output = run_cli("train", f"resume={tmp_path}", "trainer.max_epochs=9", status=1)
    assert "trainer.max_epochs cannot change from 3" in output

    run_cli("train", f"resume={tmp_path}")
    expected_weights = EnDeC.from_pretrained(auto_teacher_run).net.state_dict()
    torch.testing.assert_close(EnDeC.from_pretrained(tmp_path).net.state_dict(), expected_weights, rtol=0, atol=0)


def test_spawned_ddp_supports_teacher(fast_overrides, teacher_directory, tmp_path):
    teacher_fold = teacher_directory / "fold-1"
    overrides = ["trainer=ddp", "trainer.devices=2", ONE_EPOCH, *OVERLAPPING_SPLIT_OVERRIDES, f"teacher={teacher_fold}"]
    command = build_command("train", *fast_overrides, *overrides, f"run_dir={tmp_path}")
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stderr == ""
    assert process.returncode == 0
    assert read_test_paths(tmp_path) <= read_test_paths(teacher_fold)
