"""The error hint for a key that the config lacks."""

import pytest


@pytest.mark.parametrize(
    ("override", "expected_key"),
    [
        ("data.num_workers=2", "data.workers"),
        ("+data.num_workers=2", "data.workers"),
        ("data.label=sex", "data.layout"),
        ("batch_size=8", "data.batch_size"),
        ("epochs=3", "trainer.max_epochs"),
        ("optimiser=adamax", "optimizer"),
        ("optimizer.learning_rate=0.1", "optimizer.lr"),
        ("model.droput=0.1", "model.dropout"),
        ("augment.rotation=10", "augment.rotate"),
        ("trainer.gradient_clip=1", "+trainer.gradient_clip_val"),
    ],
)
def test_unknown_key_error_names_closest_key(run_cli, override, expected_key):
    assert f"The closest valid key is {expected_key}." in run_cli("train", override, "--cfg", status=1)


@pytest.mark.parametrize("override", ["data.label=sex", "trainer.logger=false", "optimizer.speed=1", "model.depth=3"])
def test_unknown_key_error_omits_plus_for_rejected_key(run_cli, override):
    assert f"+{override}" not in run_cli("train", override, "--cfg", status=1)


@pytest.mark.parametrize(
    "overrides",
    [
        ["trainer.gradient_clip_val=1"],
        ["optimizer.eps=1e-8"],
        ["schedule.factor=0.1"],
        ["model=custom", "model._target_=mynet.Small", "model.width=8"],
        ["callbacks.timer._target_=lightning.pytorch.callbacks.Timer"],
    ],
)
def test_unknown_key_error_advises_plus_for_accepted_key(run_cli, overrides):
    assert f"+{overrides[-1]}" in run_cli("train", *overrides, "--cfg", status=1)


def test_unknown_key_error_names_models_with_option(run_cli):
    assert "an option of model=resnet and model=timm" in run_cli("train", "model.freeze=1", status=1)


def test_unknown_key_error_applies_to_sweep(run_cli):
    assert "closest valid key is data.workers." in run_cli("train", "-m", "data.num_workers=0,2", status=1)
