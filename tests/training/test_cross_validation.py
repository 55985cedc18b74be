"""Pooling and resumption of cross-validation folds."""

import shutil

import pandas as pd
import pytest

from endec.report import figure_switch
from endec.train import train


@pytest.fixture(scope="module")
def cross_validation_result(fast_overrides, tmp_path_factory):
    """The result of two folds of one epoch each."""
    with figure_switch.disable_figures():
        return train(*fast_overrides, "trainer.max_epochs=1", "folds=2", f"run_dir={tmp_path_factory.mktemp('folds')}")


def test_cross_validation_pools_predictions(cross_validation_result):
    predictions = pd.read_csv(cross_validation_result.directory / "predictions.csv")
    assert len(predictions) == 44
    assert predictions.path.is_unique
    assert cross_validation_result.metrics["test"]["accuracy"] == (predictions.label == predictions.truth).mean()


@pytest.mark.usefixtures("disable_figures")
def test_cross_validation_resumes_only_missing_fold(run_cli, cross_validation_result, tmp_path):
    expected = pd.read_csv(cross_validation_result.directory / "predictions.csv")
    run_directory = shutil.copytree(cross_validation_result.directory, tmp_path / "run")
    shutil.rmtree(run_directory / "fold-2")
    assert run_cli("train", f"resume={run_directory}").count("epoch   1") == 1
    assert pd.read_csv(run_directory / "predictions.csv").equals(expected)
