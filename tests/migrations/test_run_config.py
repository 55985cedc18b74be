"""Migration of stored run configs."""

import pkgutil

import pytest
import yaml

from endec.config import load_run_config
from endec.data.augment import AugmentationPipeline
from endec.errors import EndecError
from endec.migrations.run_config import CURRENT_TARGET_BY_STORED_TARGET


def save_config(directory, values):
    """Write `values` to config.yaml in `directory`, and return its path."""
    path = directory / "config.yaml"
    path.write_text(yaml.safe_dump(values))
    return path


@pytest.mark.parametrize("target", sorted(set(CURRENT_TARGET_BY_STORED_TARGET.values())))
def test_migrated_target_names_existing_class(target):
    assert isinstance(pkgutil.resolve_name(target), type)


def test_load_run_config_migrates_renamed_transforms(tmp_path):
    augment_values = {
        "affine": {"_target_": "endec.data.augment.transforms.Warp", "rotate": 10, "zoom": 0, "shift": 0, "crop": 0},
        "intensity": {"_target_": "endec.data.augment.transforms.Restyle", "p": 0.5},
    }
    values = load_run_config(save_config(tmp_path, {"format": 2, "augment": augment_values}))
    assert values["augment"]["affine"]["_target_"].endswith(".RandomAffine")
    assert values["augment"]["intensity"]["_target_"].endswith(".RandomIntensity")
    AugmentationPipeline(**values["augment"])  # The stored arguments must still be accepted.


def test_load_run_config_drops_ineffective_keys_of_format_1(tmp_path):
    stored_values = {
        "model": {"architecture": "endec", "l2": 0.0067},
        "optimizer": {"name": "adamw", "weight_decay": 0.05},
        "data": {"source": "crystal_clean", "phantoms": 10},
        "teacher": "auto",
        "distillation": 0.0,
    }
    values = load_run_config(save_config(tmp_path, stored_values))
    assert values["format"] == 2
    assert values["model"]["l2"] is None
    assert values["optimizer"]["weight_decay"] == 0.05
    assert values["teacher"] is None


@pytest.mark.parametrize(
    ("stored_values", "expected_message"),
    [({"format": 3}, "Upgrade endec"), (["seed"], "is not a run config"), (None, "is not a run config")],
)
def test_load_run_config_rejects_unsupported_contents(tmp_path, stored_values, expected_message):
    with pytest.raises(EndecError, match=expected_message):
        load_run_config(save_config(tmp_path, stored_values))
