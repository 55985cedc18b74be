"""Hydra's resolvers, flags and settings in a single run."""

import logging
import os

import pytest
import yaml

from endec.train import train


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_hydra_resolver_works_in_path_override(run_cli, tmp_path):
    output = run_cli("train", "data.root=${hydra:runtime.cwd}/scans (1)", "data.normals=${data.root}/ixi", "--cfg")
    assert yaml.safe_load(output)["data"]["normals"] == [str(tmp_path / "scans (1)/ixi")]


def test_hydra_resolver_works_in_preset(run_cli, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/local.yaml").write_text("# @package _global_\ndata:\n  root: ${hydra:runtime.cwd}/scans\n")
    output = run_cli("train", "--config-dir", tmp_path, "experiment=local", "--cfg")
    assert yaml.safe_load(output)["data"]["root"] == str(tmp_path / "scans")


def test_hydra_output_dir_resolves_to_run_dir(run_cli, tmp_path):
    output = run_cli("train", "hydra.run.dir=out", "data.root=${hydra:runtime.output_dir}/scans", "--cfg")
    assert yaml.safe_load(output)["data"]["root"] == str(tmp_path / "out/scans")


def test_hydra_output_dir_requires_run_dir(run_cli):
    assert "sets hydra.run.dir" in run_cli("train", "data.root=${hydra:runtime.output_dir}", "--cfg", status=1)


def test_existing_path_is_not_interpolated(run_cli, tmp_path):
    (tmp_path / "${seed}").mkdir()
    assert yaml.safe_load(run_cli("train", "data.root=${seed}", "--cfg"))["data"]["root"] == str(tmp_path / "${seed}")


def test_sweep_resolves_hydra_values_for_each_job(run_cli, custom_model_overrides, tmp_path):
    overrides = ["optimizer=adam,sgd", "seed=${hydra:job.num}", "run_dir=${hydra:runtime.cwd}/sweep"]
    run_cli("train", "-m", *custom_model_overrides, "trainer.max_epochs=1", *overrides)
    assert [yaml.safe_load(path.read_bytes())["seed"] for path in sorted(tmp_path.glob("sweep/*/config.yaml"))] == [
        0,
        1,
    ]


def test_train_sets_job_environment_during_run(custom_model_overrides, tmp_path):
    result = train(*custom_model_overrides, "+hydra.job.env_set.RUN_NAME=named", "hydra.run.dir=${oc.env:RUN_NAME}")
    assert result.directory == tmp_path / "named"
    assert "RUN_NAME" not in os.environ


@pytest.mark.parametrize(
    ("override", "expected_name"),
    [
        ("+hydra.callbacks.log._target_=hydra.experimental.callbacks.LogJobReturnCallback", "hydra.callbacks"),
        ("hydra.output_subdir=.hydra", "hydra.output_subdir"),
        ("hydra.verbose=true", "hydra.verbose"),
        ("hydra/job_logging=default", "hydra/job_logging=default"),
    ],
)
def test_single_run_rejects_unused_hydra_setting(run_cli, fast_overrides, override, expected_name):
    assert f"{expected_name} has no effect on a single run" in run_cli("train", *fast_overrides, override, status=1)


def test_info_prints_selected_presets(run_cli):
    assert "optimizer: adamax" in run_cli("train", "optimizer=adamax", "--info", "defaults-tree")


def test_info_restores_root_logger(run_cli):
    expected = (logging.getLogger().level, list(logging.getLogger().handlers))
    run_cli("train", "--info", "searchpath")
    assert (logging.getLogger().level, logging.getLogger().handlers) == expected
