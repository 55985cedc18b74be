"""Training and use of custom networks, named in `model._target_` or passed to `train`."""

import contextlib
import io
import shutil
import sys
from types import SimpleNamespace

import mynet
import pandas as pd
import pytest
import torch
from helpers import have_equal_weights, make_phantom, save_image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from endec import Classifier
from endec.errors import EndecError
from endec.export import export
from endec.report import figure_switch
from endec.train import train

pytestmark = pytest.mark.usefixtures("disable_figures")

TINY_IMAGE_OVERRIDES = ["data.size=32", "trainer.precision=32-true"]


@pytest.fixture(scope="module")
def target_run(fast_overrides, tmp_path_factory):
    """The directory and the standard output of a run of a three-channel network that `model._target_` names."""
    directory = tmp_path_factory.mktemp("target")
    model_overrides = ["model=custom", "model._target_=mynet.Small", "+model.width=8", "+model.channels=3"]
    run_overrides = ["model.input_channels=3", "augment=strong", "trainer.max_epochs=2", f"run_dir={directory}"]
    with figure_switch.disable_figures(), contextlib.redirect_stdout(io.StringIO()) as stdout:
        train(*fast_overrides, *TINY_IMAGE_OVERRIDES, *model_overrides, *run_overrides)
    return SimpleNamespace(directory=directory, output=stdout.getvalue())


@pytest.fixture(scope="module")
def custom_classifier(target_run):
    return Classifier.load(target_run.directory, allow_import="mynet.Small")


@pytest.fixture(scope="module")
def instance_run(fast_overrides, tmp_path_factory):
    """A run of a network passed to `train`, with overrides that interrupt a run while `stop_path` exists."""
    directory = tmp_path_factory.mktemp("instance")
    stop_path = directory / "stop"
    overrides = [
        *fast_overrides,
        *TINY_IMAGE_OVERRIDES,
        "trainer.max_epochs=4",
        "+callbacks.recorder._target_=mynet.RecordingCallback",
        f"+callbacks.recorder.stop_if={stop_path}",
    ]
    network = mynet.Small(4, slope=0.5)
    initial_weight = network.head.weight.clone()
    with figure_switch.disable_figures():
        result = train(*overrides, f"run_dir={directory / 'run'}", model=network)
    return SimpleNamespace(
        result=result, network=network, initial_weight=initial_weight, overrides=overrides, stop_path=stop_path
    )


def test_custom_network_receives_options(target_run):
    assert "mynet.Small, 1,244 parameters" in target_run.output


@pytest.mark.parametrize("use_case", ["predict", "resume", "config"])
def test_custom_network_requires_allow_import(run_cli, target_run, tmp_path, monkeypatch, use_case):
    monkeypatch.chdir(tmp_path)
    commands = {
        "predict": ["predict", save_image(tmp_path / "image.png", make_phantom(0)), "--model", target_run.directory],
        "resume": ["train", f"resume={target_run.directory}"],
        "config": ["train", "--config", target_run.directory / "config.yaml"],
    }
    assert "--allow-import mynet.Small" in run_cli(*commands[use_case], status=1)
    run_cli(*commands[use_case], "--allow-import", "mynet.Small")


def test_custom_network_supports_predict(target_run, custom_classifier):
    expected = pd.read_csv(target_run.directory / "predictions.csv")
    assert custom_classifier.is_calibrated
    assert custom_classifier.size == 32
    assert custom_classifier.predict(expected.path).confidence.tolist() == pytest.approx(expected.confidence, abs=1e-4)


def test_custom_network_supports_explain(custom_classifier, tmp_path):
    with torch.inference_mode():
        (explanation,) = custom_classifier.explain(save_image(tmp_path / "image.png", make_phantom(0)))
    assert explanation.heatmap.shape == (32, 32)
    assert explanation.heatmap.max() == 1
    assert "<img" in explanation._repr_html_()


def test_custom_network_supports_export(custom_classifier, tmp_path):
    assert export(tmp_path / "model.onnx", custom_classifier) < 0.01


def test_train_updates_only_copy_of_network_instance(instance_run):
    trained_network = instance_run.result.classifier.model.net.module
    assert instance_run.network.head.weight.equal(instance_run.initial_weight)
    assert not trained_network.head.weight.equal(instance_run.initial_weight)


def test_train_returns_result_of_network_instance(instance_run):
    result = instance_run.result
    assert (result.predictions.label == result.predictions.truth).mean() == result.metrics["test"]["accuracy"]
    assert "Accuracy" in repr(result)
    assert "Accuracy" in result._repr_html_()


def test_load_rejects_network_rebuilt_with_different_arguments(instance_run):
    # The rebuilt network accepts the weights, but has the default slope.
    with pytest.raises(EndecError, match="no longer computes what it did"):
        Classifier.load(instance_run.result.directory, allow_import="mynet.Small")


def test_resume_requires_same_network_instance(instance_run, tmp_path):
    instance_run.stop_path.touch()
    with pytest.raises(KeyboardInterrupt, match="Resume with: train"):
        train(*instance_run.overrides, f"run_dir={tmp_path}", model=instance_run.network)
    instance_run.stop_path.unlink()

    with pytest.raises(EndecError, match="passed in Python"):
        train(f"resume={tmp_path}", allow_import=["mynet.Small", "mynet.RecordingCallback"])
    resumed_result = train(f"resume={tmp_path}", model=instance_run.network, allow_import="mynet.RecordingCallback")
    assert have_equal_weights(resumed_result.directory, instance_run.result.directory)


def test_cross_validation_supports_network_without_convolutions(tiny_image_overrides):
    result = train(*tiny_image_overrides, "folds=2", model=mynet.Flat(4))
    assert len(result.predictions) == 44
    assert 0 <= result.validation_accuracy <= 1
    (explanation,) = Classifier.load(result.directory / "fold-1", module=mynet.Flat(4)).explain(make_phantom(0))
    assert explanation.heatmap.any()


@pytest.mark.parametrize(
    "target", ["untrusted_module.Small", "torch.os.system", "torch.hub.load", "endec.nets.backbone.TimmNet"]
)
def test_load_rejects_untrusted_target(custom_model_overrides, target_run, tmp_path, monkeypatch, target):
    (tmp_path / "untrusted_module.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    run_directory = shutil.copytree(target_run.directory, tmp_path / "run")
    config_path = run_directory / "config.yaml"
    config_path.write_text(config_path.read_text().replace("mynet.Small", target))
    original_model_path = target_run.directory / "model.safetensors"
    with safe_open(original_model_path, "pt") as model_file:
        header = model_file.metadata()["endec"].replace("mynet.Small", target)
    save_file(load_file(original_model_path), run_directory / "model.safetensors", {"endec": header})

    expected_pattern = r"--allow-import|endec's own networks"
    with pytest.raises(EndecError, match=expected_pattern):
        Classifier.load(run_directory)
    with pytest.raises(EndecError, match=expected_pattern):
        train(f"resume={run_directory}")
    with pytest.raises(EndecError, match=expected_pattern):
        train(*custom_model_overrides, f"init={run_directory}")
    assert not (tmp_path / "imported").exists()
    assert "untrusted_module" not in sys.modules
