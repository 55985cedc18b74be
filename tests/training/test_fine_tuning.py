"""Training from a saved model with `init=`."""

import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import yaml
from command_capture import capture_command
from helpers import make_image_directory

from endec.data.exclusion import ExclusionReason
from endec.evaluation.result import Result
from endec.models import EnDeC
from endec.report import figure_switch


@pytest.fixture(scope="module")
def fine_tuning_overrides(demo_run_directory, tmp_path_factory):
    """Overrides that fine-tune the demo model on two classes, with one of its training images in the test split."""
    class_directories = ["train/glioma", "train/normal", "test/glioma", "test/normal"]
    root = make_image_directory(tmp_path_factory.mktemp("data"), class_directories, 4)
    pretraining_samples = pd.read_csv(demo_run_directory / "split.csv").query("split == 'train' and label == 'glioma'")
    shutil.copy(pretraining_samples.path.iloc[0], root / "test/glioma/leaked.jpg")
    data_overrides = ["data=folder", f"data.root={root}"]
    return [*data_overrides, f"init={demo_run_directory}", "optimizer.lr=1e-9", "trainer.max_epochs=1"]


@pytest.fixture(scope="module")
def fine_tuned_run(fine_tuning_overrides, tmp_path_factory):
    """The result and the output of a run with `fine_tuning_overrides`."""
    directory = tmp_path_factory.mktemp("run")
    with figure_switch.disable_figures():
        output = capture_command("train", *fine_tuning_overrides, f"run_dir={directory}")
    return SimpleNamespace(result=Result(directory), output=output)


def test_fine_tuning_replaces_only_output_layer(fine_tuned_run, demo_run_directory):
    model = EnDeC.from_pretrained(fine_tuned_run.result.directory)
    assert model.classes == ["normal", "glioma"]
    torch.testing.assert_close(model.net.F1.weight, EnDeC.from_pretrained(demo_run_directory).net.F1.weight)


def test_fine_tuning_excludes_pretraining_images_from_test_split(fine_tuned_run):
    assert f"excluded 1: {ExclusionReason.IN_PRETRAINING_SET.description}" in fine_tuned_run.output
    assert fine_tuned_run.result.metrics["test"]["count"] == 8


def test_fine_tuning_rejects_different_architecture(run_cli, fine_tuning_overrides, tmp_path):
    output = run_cli("train", *fine_tuning_overrides, "model=standard_cnn", f"run_dir={tmp_path}", status=1)
    assert "Use model=endec" in output


def read_config(run_cli, *overrides):
    return yaml.safe_load(run_cli("train", *overrides, "--cfg"))


def test_init_provides_network_options(run_cli):
    assert read_config(run_cli, "init=packaged")["model"]["standardize"] is True


def test_init_replaces_default_model(run_cli):
    assert read_config(run_cli, "init=packaged_resnet")["model"]["architecture"] == "resnet"


def test_init_rejects_contradicting_network_option(run_cli, fast_overrides, tmp_path):
    overrides = ["init=packaged", "model.standardize=false", f"run_dir={tmp_path}"]
    assert "model.standardize=true" in run_cli("train", *fast_overrides, *overrides, status=1)


def test_init_provides_custom_network_arguments(run_cli, custom_model_overrides):
    run_cli("train", *custom_model_overrides, "+model.width=3", "run_dir=initial")
    config = read_config(run_cli, "init=initial", "model=custom", "model._target_=mynet.Small")
    assert (config["model"]["width"], config["data"]["size"]) == (3, 32)
    assert read_config(run_cli, "init=initial")["model"]["_target_"] is None
