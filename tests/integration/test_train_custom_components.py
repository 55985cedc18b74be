"""Training with other optimizers, schedules, transforms, loggers, callbacks and Trainer arguments."""

import mynet
import pandas as pd
import pytest
import torch
from helpers import have_equal_weights

from endec.errors import EndecError
from endec.train import train

RECORDER_OVERRIDE = "+callbacks.recorder._target_=mynet.RecordingCallback"
EARLY_STOPPING_OVERRIDES = [
    "+callbacks.stop._target_=lightning.pytorch.callbacks.EarlyStopping",
    "+callbacks.stop.monitor=val/loss",
    "+callbacks.stop.patience=1",
    "+callbacks.stop.min_delta=9",
    "+callbacks.save._target_=lightning.pytorch.callbacks.ModelCheckpoint",
]


def read_learning_rates(result):
    """Return the learning rate of each epoch of a run."""
    return pd.read_csv(result.directory / "history.csv").learning_rate.tolist()


def test_train_applies_sgd_with_cosine_schedule(custom_model_overrides):
    overrides = ["optimizer=sgd", "optimizer.momentum=0.8", "schedule=cosine", RECORDER_OVERRIDE]
    result = train(*custom_model_overrides, *overrides)
    optimizer = mynet.RecordingCallback.recorded["optimizer"]
    assert type(optimizer) is torch.optim.SGD
    assert optimizer.defaults["momentum"] == 0.8
    assert read_learning_rates(result) == pytest.approx([0.01, 0.005])


def test_train_applies_custom_transform(custom_model_overrides):
    overrides = ["augment=none", "+augment._target_=albumentations.InvertImg", "+augment.p=1", RECORDER_OVERRIDE]
    train(*custom_model_overrides, *overrides)
    background_pixels = mynet.RecordingCallback.recorded["images"][:, 0, 0, 0]
    assert background_pixels.min() > 200


def test_resume_reproduces_custom_optimizer_with_epoch_schedule(custom_model_overrides):
    overrides = [
        *custom_model_overrides,
        "optimizer._target_=mynet.SignDescent",
        "schedule._target_=torch.optim.lr_scheduler.StepLR",
        "+schedule.step_size=1",
        "+schedule.gamma=0.5",
    ]
    uninterrupted_result = train(*overrides, "trainer.max_epochs=3")
    resume_override = f"resume={train(*overrides).directory}"
    with pytest.raises(EndecError, match=r"--allow-import mynet\.SignDescent --allow-import mynet\.Small"):
        train(resume_override)
    resumed_result = train(resume_override, "trainer.max_epochs=3", allow_import=["mynet.SignDescent", "mynet.Small"])
    assert read_learning_rates(resumed_result) == [1e-3, 5e-4, 2.5e-4]
    assert have_equal_weights(uninterrupted_result.directory, resumed_result.directory)


def test_train_logs_to_csv(custom_model_overrides):
    result = train(*custom_model_overrides, "logger=csv")
    logged_metrics = pd.read_csv(next(result.directory.glob("csv/*/metrics.csv")))
    assert logged_metrics["val/loss"].count() == 2
    assert logged_metrics["test/accuracy"].max() == result.metrics["test"]["accuracy"]


def test_train_logs_to_mlflow_without_paths(custom_model_overrides, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient  # Imported after the variable is set, as it is read on import.

    result = train(*custom_model_overrides, "logger=mlflow")
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    (mlflow_run,) = client.search_runs([client.get_experiment_by_name("endec").experiment_id])
    assert mlflow_run.data.metrics["test/accuracy"] == result.metrics["test"]["accuracy"]
    assert "val/loss" in mlflow_run.data.metrics
    assert mlflow_run.data.params["data.size"] == "32"
    assert "data.root" not in mlflow_run.data.params


@pytest.mark.parametrize(
    ("overrides", "expected_is_validated"),
    [
        (["+trainer.check_val_every_n_epoch=2"], [False, True, True]),  # The last epoch is always validated.
        (["+trainer.limit_val_batches=0"], [False, False, False]),
        (["+trainer.max_steps=6", "+trainer.num_sanity_val_steps=1"], [True, False]),
        (["+trainer.val_check_interval=0.5", "+trainer.accumulate_grad_batches=2"], [True, True, True]),
        (["+trainer.fast_dev_run=true"], [True]),
        (EARLY_STOPPING_OVERRIDES, [True, True]),
    ],
)
def test_train_history_follows_trainer_arguments(custom_model_overrides, overrides, expected_is_validated):
    run_directory = train(*custom_model_overrides, "trainer.max_epochs=3", *overrides).directory
    train(f"resume={run_directory}", allow_import="mynet.Small")  # Resuming a finished run must add no epoch.
    assert pd.read_csv(run_directory / "history.csv").val_loss.notna().tolist() == expected_is_validated
