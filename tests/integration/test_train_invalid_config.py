"""Rejection of invalid and ineffective overrides before a run directory is written."""

import pytest

from endec.errors import EndecError
from endec.train import train


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("optimizer=lion", "adamax"),
        ("trainer.max_epoch=3", "max_epoch"),
        ("+trainer.speed=3", "speed"),
        ("+data.color=3", "Unknown config key data.color"),
        ("trainer.max_epochs=many", "trainer.max_epochs should be a valid integer"),
        ("trainer.precision=12", "Precision"),
        ("+model.name=resnet18", "endec model has no option 'name'"),
        ("model.dropout=2", "model.dropout must be"),
        ("folds=1", "folds should be greater than or equal to 2"),
        ("seed=1,2", "Add -m"),
        ("data.balance=smote", "data.balance should be 'undersample'"),
        ("data.val=0.9", "sum to less than 1"),
        ("augment.rotate=500", "augment.rotate should be less than or equal to 180"),
        ("data.root=~nobody/no such (directory)", "no such (directory) does not exist"),
        ("experiment=demo", "would ignore"),
        ("init=missing.safetensors", "missing.safetensors does not exist"),
        ("resume=.", "cannot change when a run is resumed"),
        ("adamax", "--help"),
    ],
)
def test_train_command_rejects_invalid_override(run_cli, fast_overrides, tmp_path, override, expected_message):
    output = run_cli("train", *fast_overrides, override, status=1)
    assert output.startswith("Error: ")
    assert expected_message in output
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize(
    ("overrides", "expected_pattern"),
    [
        (["model=endec", "optimizer=adamw", "model.l2=0.01"], "model.l2 has no effect with optimizer=adamw"),
        (["experiment=best", "distillation=0"], "teacher has no effect with distillation=0"),
        (["distillation=2"], "distillation has no effect"),
        (["+optimizer.weight_decay=0.1"], "optimizer.weight_decay has no effect with optimizer=adam"),
        (["model._target_=mynet.Small"], "Add model=custom"),
        (["data.size=32"], "data.size must be at least 94"),
        (["model=resnet", "data.size=32"], "takes only 224"),
        (["hydra/sweeper=optuna", "run_dir=runs/custom"], "hydra/sweeper=optuna has no effect"),
        (["+augment.blur=1"], "Unknown config key augment.blur"),
        (["+augment._target_=albumentations.Blur", "+augment.strength=1"], "'strength'"),
        (["+augment._target_=albumentations.Normalize"], "The augmentation converted a uint8 image"),
        (["+optimizer.speed=1"], "'speed'"),
        (["+trainer.logger=false"], "trainer.logger cannot be set"),
        (["+callbacks.x._target_=mynet.Small"], "not a subclass of .*Callback"),
        (["+model.in_channels=4"], "model.in_channels must be 1 or 3 in a run"),
        (["+model.num_classes=2"], "no option 'num_classes' in a run"),
        (["+model.lr=1"], "no option 'lr' in a run"),
        (["model=custom"], "needs the name of your class"),
        (["model=custom", "model._target_=mynet.Large"], "Cannot import mynet.Large"),
        (["model=custom", "model._target_=mynet.Small", "+model.depth=3"], "'depth'"),
        (["model=custom", "model._target_=mynet.Small", "+model.channels=3"], "model.input_channels=3"),
        (["model.outline=true"], "no tumor image in the training split has one"),
        (["augment=masks"], "augment.paste has no effect without masks"),
        (["model.outline=true", "augment=strong"], "augment.lesions has no effect with model.outline"),
    ],
)
def test_train_rejects_ineffective_or_unusable_overrides(fast_overrides, tmp_path, overrides, expected_pattern):
    with pytest.raises(EndecError, match=expected_pattern):
        train(*fast_overrides, *overrides)
    assert not list(tmp_path.glob("runs/*"))


def test_train_command_rejects_nonempty_run_directory(run_cli, fast_overrides, demo_run_directory):
    assert "is not empty" in run_cli("train", *fast_overrides, f"run_dir={demo_run_directory}", status=1)
