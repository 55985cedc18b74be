"""Run directories that earlier releases wrote. tests/fixtures/stored_runs.py describes the archives."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fixtures.stored_runs import COMMON_OVERRIDES, FORMAT_2_RECIPES, RECIPES, prune_weights
from helpers import use_tiny_teacher
from safetensors.torch import load_file

from endec import Classifier
from endec.evaluate import evaluate
from endec.models import EnDeC, ScanModel
from endec.train import train

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
FORMATS = [1, 2]
STORED_RUNS = [(1, name) for name in RECIPES] + [(2, name) for name in RECIPES | FORMAT_2_RECIPES]
# Relative to the weights' norm. Processors round differently, while a lost optimizer state changes them by over 1e-3.
WEIGHT_TOLERANCE = 1e-4


@pytest.fixture(autouse=True)
def match_fixture_settings(monkeypatch, disable_figures):
    monkeypatch.setenv("ENDEC_KERNELS", "0")
    use_tiny_teacher(monkeypatch)


@pytest.fixture(scope="module")
def stored_directories(tmp_path_factory):
    directories = {version: tmp_path_factory.mktemp(f"format-{version}") for version in FORMATS}
    for version, directory in directories.items():
        with tarfile.open(FIXTURE_DIRECTORY / f"format-{version}.tar.xz") as archive:
            archive.extractall(directory, filter="data")
    return directories


def get_model_directory(run_directory):
    return run_directory / "fold-2" if run_directory.name.startswith("folds") else run_directory


def resume_run(run_directory):
    is_synthetic = run_directory.name.startswith("segmentation")
    data_overrides = [] if is_synthetic else [f"data.root={run_directory.parent / 'images'}"]
    return train(f"resume={run_directory}", *data_overrides)


def compute_weight_error(run_directory, expected_directory):
    actual = load_file(get_model_directory(run_directory) / "model.safetensors")
    expected = load_file(get_model_directory(expected_directory) / "model.safetensors")
    assert actual.keys() == expected.keys()
    names = [name for name in expected if name.startswith("net.") and name.endswith(("weight", "bias"))]
    actual_weights = torch.cat([actual[name].flatten() for name in names])
    expected_weights = torch.cat([expected[name].flatten() for name in names])
    return (actual_weights - expected_weights).norm() / expected_weights.norm()


@pytest.mark.parametrize(("version", "name"), STORED_RUNS)
def test_stored_model_predicts_stored_probabilities(stored_directories, version, name):
    directory = stored_directories[version]
    expected = pd.read_csv(directory / f"{name}-expected.csv")
    predictions = Classifier.load(get_model_directory(directory / name), device="cpu").predict(directory / "images")
    np.testing.assert_allclose(predictions.filter(like="p_"), expected.filter(like="p_"), atol=1e-5)
    assert predictions.status.tolist() == expected.status.tolist()


@pytest.mark.parametrize(("version", "name"), STORED_RUNS)
def test_resume_completes_interrupted_stored_run(stored_directories, version, name, monkeypatch):
    monkeypatch.setattr(ScanModel, "on_train_start", prune_weights)  # For the folds that have not started.
    interrupted_directory = stored_directories[version] / f"{name}-interrupted"
    assert not (get_model_directory(interrupted_directory) / "model.safetensors").exists()
    finished_run = resume_run(stored_directories[version] / name)
    resumed_run = resume_run(interrupted_directory)
    assert compute_weight_error(resumed_run.folder, finished_run.folder) < WEIGHT_TOLERANCE
    assert resumed_run.metrics["test"]["confusion"] == finished_run.metrics["test"]["confusion"]
    assert "Accuracy" in repr(finished_run)


@pytest.mark.parametrize("version", FORMATS)
def test_default_training_reproduces_stored_weights(stored_directories, version, tmp_path, monkeypatch):
    monkeypatch.setattr(ScanModel, "on_train_start", prune_weights)
    monkeypatch.chdir(stored_directories[version])
    result = train(*RECIPES["default"], *COMMON_OVERRIDES, f"run_dir={tmp_path}")
    assert compute_weight_error(result.folder, Path("default")) < WEIGHT_TOLERANCE


@pytest.mark.parametrize("version", FORMATS)
def test_stored_checkpoint_holds_model_weights(stored_directories, version):
    run_directory = stored_directories[version] / "default"
    checkpoint_path = run_directory / "checkpoints/best.ckpt"
    expected = EnDeC.from_pretrained(run_directory).net.state_dict()
    module = EnDeC.load_from_checkpoint(checkpoint_path, weights_only=True, map_location="cpu")
    torch.testing.assert_close(module.net.state_dict(), expected)
    torch.testing.assert_close(Classifier.load(checkpoint_path, device="cpu").model.net.state_dict(), expected)


@pytest.mark.parametrize("version", FORMATS)
def test_stored_fingerprints_exclude_training_images(stored_directories, version, tmp_path):
    directory = stored_directories[version]
    split = pd.read_csv(directory / "default/split.csv")
    result = evaluate(directory / "images", directory / "default", out=tmp_path)
    test_names = {Path(path).parts[-2:] for path in split.path[split.split == "test"]}
    assert {Path(path).parts[-2:] for path in result.predictions.path} == test_names
