"""Resumption of runs after signals, write errors, early stopping and changes on disk."""

import errno
import itertools
import os
import shutil
import signal
import subprocess

import pandas as pd
import pytest
import torch
from helpers import build_command, have_equal_weights, make_phantom, save_image

from endec.__main__ import main
from endec.models import ScanModel
from endec.report import figure_switch
from endec.training.run_directory import lock_directory

pytestmark = pytest.mark.usefixtures("disable_figures")

SIX_EPOCHS = "trainer.max_epochs=6"


@pytest.fixture(scope="module")
def uninterrupted_run(fast_overrides, tmp_path_factory):
    """The directory of a complete run of six epochs."""
    directory = tmp_path_factory.mktemp("uninterrupted")
    with figure_switch.disable_figures():
        assert main(["train", *fast_overrides, SIX_EPOCHS, f"run_dir={directory}"]) == 0
    return directory


@pytest.fixture
def copied_run(uninterrupted_run, tmp_path):
    """A copy of `uninterrupted_run` that a test may modify."""
    return shutil.copytree(uninterrupted_run, tmp_path / "run")


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "SIGINT"])
def test_resume_reproduces_weights_after_signal(
    run_cli, fast_overrides, uninterrupted_run, tmp_path, monkeypatch, stop_signal
):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:resource_tracker")  # After SIGKILL, it warns of a leaked semaphore.
    command = build_command("train", *fast_overrides, SIX_EPOCHS, f"run_dir={tmp_path}")
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    next(line for line in process.stdout if line.startswith("epoch   2"))
    process.send_signal(stop_signal)
    _, stderr = process.communicate(timeout=60)
    assert process.returncode != 0
    resume_hint = f"Stopped. Resume with: python -m endec.train resume={tmp_path}\n"
    assert stderr == ("" if stop_signal == signal.SIGKILL else resume_hint)

    assert "epoch   2" not in run_cli("train", f"resume={tmp_path}")
    assert have_equal_weights(tmp_path, uninterrupted_run)


@pytest.mark.parametrize("successful_write_count", [3, 4, 5, 6])
def test_resume_reproduces_weights_after_full_disk(
    run_cli, fast_overrides, uninterrupted_run, tmp_path, monkeypatch, successful_write_count
):
    write_indices = itertools.count()
    original_fsync = os.fsync

    def fsync_until_disk_is_full(descriptor):
        if next(write_indices) >= successful_write_count:
            raise OSError(errno.ENOSPC, "No space left on device")
        original_fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_disk_is_full)
        assert ".ckpt: No space left" in run_cli("train", *fast_overrides, SIX_EPOCHS, f"run_dir={tmp_path}", status=1)
    run_cli("train", f"resume={tmp_path}")
    assert have_equal_weights(tmp_path, uninterrupted_run)
    assert not list(tmp_path.rglob("*.part"))


def test_resume_reproduces_history_of_moved_run(run_cli, fast_overrides, tmp_path):
    # Dropout, a DataLoader worker and a schedule that halves the learning rate after every epoch but the first.
    stateful_overrides = ["model=endec_best", "data.workers=1", "+schedule.patience=0", "+schedule.threshold=9"]
    overrides = [*fast_overrides, *stateful_overrides]
    run_cli("train", *overrides, "trainer.max_epochs=3", f"run_dir={tmp_path / 'uninterrupted'}")
    run_cli("train", *overrides, "trainer.max_epochs=2", f"run_dir={tmp_path / 'original'}")
    moved_run = (tmp_path / "original").rename(tmp_path / "moved")
    run_cli("train", f"resume={moved_run}", "trainer.max_epochs=3")

    columns = ["learning_rate", "val_loss"]
    expected_history = pd.read_csv(tmp_path / "uninterrupted/history.csv")[columns]
    assert pd.read_csv(moved_run / "history.csv")[columns].equals(expected_history)
    assert expected_history.learning_rate.tolist() == [1e-3, 1e-3, 5e-4]


def test_resume_does_not_train_after_early_stopping(run_cli, fast_overrides, tmp_path):
    output = run_cli("train", *fast_overrides, "optimizer.lr=1e-30", "patience=2", f"run_dir={tmp_path}")
    assert output.count("\nepoch") == 3
    model_path = tmp_path / "model.safetensors"
    modification_time = model_path.stat().st_mtime_ns
    assert "\nepoch" not in run_cli("train", f"resume={tmp_path}")
    assert model_path.stat().st_mtime_ns == modification_time


def test_resume_accepts_moved_dataset_until_it_is_modified(run_cli, dataset_directory, copied_run, tmp_path):
    root = shutil.copytree(dataset_directory, tmp_path / "data")
    run_cli("train", f"resume={copied_run}", f"data.root={root}")
    modified_path = save_image(root / "normal/3.png", make_phantom(1000))
    assert f"or missing:\n  {modified_path}" in run_cli("train", f"resume={copied_run}", status=1)


def test_train_saves_no_checkpoint_of_nonfinite_epoch(run_cli, fast_overrides, tmp_path, monkeypatch):
    def inject_nan_in_second_epoch(model):
        if model.current_epoch == 1:
            model.net.C2.weight.data[0] = torch.nan

    monkeypatch.setattr(ScanModel, "on_train_epoch_start", inject_nan_in_second_epoch)
    assert "not finite in epoch 2" in run_cli("train", *fast_overrides, f"run_dir={tmp_path}", status=1)
    for name in ("best", "last"):
        weights = torch.load(tmp_path / f"checkpoints/{name}.ckpt", weights_only=True)["state_dict"]
        assert all(weight.isfinite().all() for weight in weights.values())
    assert not (tmp_path / "model.safetensors").exists()


def test_resume_rejects_checkpoint_with_pickled_code(run_cli, copied_run, tmp_path):
    marker_path = tmp_path / "executed"

    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    torch.save({"callbacks": DirectoryCreator()}, copied_run / "checkpoints/last.ckpt")
    output = run_cli("train", f"resume={copied_run}", status=1)
    assert "last.ckpt is truncated or is not a Lightning checkpoint" in output
    assert not marker_path.exists()


def test_resume_rejects_locked_run_directory(run_cli, uninterrupted_run):
    with lock_directory(uninterrupted_run):
        assert "Another process" in run_cli("train", f"resume={uninterrupted_run}", status=1)


def test_resume_finalizes_run_killed_after_last_epoch(uninterrupted_run, copied_run):
    for file_name in ("metrics.json", "model.safetensors"):
        (copied_run / file_name).unlink()
    subprocess.run(build_command("train", f"resume={copied_run}"), check=True, capture_output=True)
    assert have_equal_weights(copied_run, uninterrupted_run)
