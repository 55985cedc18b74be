from unittest import mock

import hydra
import pytest
import yaml

from endec.train import train

PRESET = """\
# @package _global_
defaults:
  - override /optimizer: sgd
seed: 7
schedule:
  _target_: torch.optim.lr_scheduler.CosineAnnealingLR
  T_max: ${trainer.max_epochs}
augment:
  _target_: albumentations.Compose
  transforms:
    - {_target_: albumentations.Blur, p: 0.5}
"""


@pytest.fixture
def config_directory(tmp_path):
    directory = tmp_path / "my presets (1)"
    (directory / "experiment").mkdir(parents=True)
    (directory / "experiment/custom.yaml").write_text(PRESET)
    return directory


@pytest.fixture
def preset_arguments(custom_model_overrides, config_directory):
    return [*custom_model_overrides, "experiment=custom", "--config-dir", config_directory]


def test_cfg_job_prints_resolved_custom_preset(run_cli, preset_arguments):
    config = yaml.safe_load(run_cli("train", *preset_arguments, "--cfg", "job"))
    assert config["seed"] == 7
    assert config["optimizer"]["name"] == "sgd"
    assert config["schedule"]["T_max"] == 2


def test_cfg_hydra_prints_hydra_config(run_cli):
    assert "BasicSweeper" in run_cli("train", "--cfg", "hydra")


def test_train_stores_config_in_interpolated_hydra_run_dir(run_cli, preset_arguments, tmp_path):
    expected = yaml.safe_load(run_cli("train", *preset_arguments, "--cfg", "job"))
    run_cli("train", *preset_arguments, "hydra.run.dir=out (é), seed ${seed}")
    assert yaml.safe_load((tmp_path / "out (é), seed 7/config.yaml").read_bytes()) == expected


def test_single_run_composes_config_once(run_cli, custom_model_overrides):
    with mock.patch.object(hydra, "compose", wraps=hydra.compose) as compose:
        run_cli("train", *custom_model_overrides, "data.root=missing", status=1)
    assert compose.call_count == 1


def test_train_preserves_outer_hydra_application(custom_model_overrides, config_directory):
    with hydra.initialize_config_dir(str(config_directory), version_base="1.3"):
        assert train(*custom_model_overrides).metrics["training"]["epochs"] == 2
        assert hydra.compose(overrides=["+custom=1"]) == {"custom": 1}
