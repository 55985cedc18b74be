import contextlib
import json
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import yaml
from command_capture import capture_command

from endec.errors import EndecError
from endec.report import figure_switch
from endec.train import train

TESTS_DIRECTORY = Path(__file__).parents[2]
TINY_IMAGE_OVERRIDES = ("data.size=32", "trainer.max_epochs=2", "trainer.precision=32-true")
CUSTOM_MODEL_OVERRIDES = ("model=custom", "model._target_=mynet.Small")
ALLOW_CUSTOM_MODEL = ("--allow-import", "mynet.Small")

pytestmark = pytest.mark.usefixtures("disable_figures")


@dataclass
class SweepRun:
    directory: Path
    output: str


def run_sweep_command(working_directory, *arguments, status=0):
    with contextlib.chdir(working_directory), figure_switch.disable_figures():
        return capture_command("train", "-m", *arguments, status=status)


def list_run_directories(sweep_directory):
    return sorted(path.parent for path in sweep_directory.glob("*/config.yaml"))


@pytest.fixture(scope="module")
def mixed_sweep(fast_overrides, tmp_path_factory):
    """A sweep over models that accept different options, in which the jobs with data.val=0.9 fail."""
    working_directory = tmp_path_factory.mktemp("mixed")
    overrides = [
        *fast_overrides,
        *TINY_IMAGE_OVERRIDES,
        "model=custom,timm",
        "model._target_=mynet.Small",
        "+model.width=2,3",
        "model.name=test_efficientnet",
        "model.pretrained=false",
        "data.val=0.9,0.2",
        "run_dir=sweep (1)",
    ]
    output = run_sweep_command(working_directory, *overrides, status=1)
    return SweepRun(working_directory / "sweep (1)", output)


@pytest.fixture(scope="module")
def resume_arguments(fast_overrides, tmp_path_factory):
    """The arguments that an interrupted sweep prints for resuming it."""
    working_directory = tmp_path_factory.mktemp("interrupted")
    stop_file = working_directory / "stop"
    stop_file.touch()
    overrides = [
        *fast_overrides,
        *TINY_IMAGE_OVERRIDES,
        *CUSTOM_MODEL_OVERRIDES,
        "trainer.max_epochs=3",
        "+callbacks.recorder._target_=mynet.RecordingCallback",
        "+callbacks.recorder.stop_if=stop",
        "run_dir=sweep",
    ]
    output = run_sweep_command(working_directory, *overrides, status=130)
    stop_file.unlink()
    return shlex.split(output.split("Resume with: python -m endec.train")[1])


@pytest.fixture(scope="module", params=["minimize", "maximize"])
def optuna_direction(request):
    return request.param


@pytest.fixture(scope="module")
def optuna_directory(optuna_direction, fast_overrides, tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("optuna")
    overrides = [
        *fast_overrides,
        *TINY_IMAGE_OVERRIDES,
        *CUSTOM_MODEL_OVERRIDES,
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
        f"hydra.sweeper.direction={optuna_direction}",
        "optimizer.lr=tag(log,interval(0.001,0.3))",
        "hydra.sweep.dir=search",
    ]
    run_sweep_command(working_directory, *overrides)
    return working_directory / "search"


def test_sweep_reports_failed_jobs(mixed_sweep):
    assert "4 of 7 runs failed" in mixed_sweep.output
    assert "sum to less than 1" in mixed_sweep.output


def test_sweep_applies_options_only_to_accepting_models(mixed_sweep):
    assert pd.read_csv(mixed_sweep.directory / "sweep.csv").run.tolist() == [
        "model=custom model.width=2 data.val=0.2",
        "model=custom model.width=3 data.val=0.2",
        "model=timm data.val=0.2",
    ]
    custom_run, _, _ = list_run_directories(mixed_sweep.directory)
    assert yaml.safe_load((custom_run / "config.yaml").read_bytes())["model"]["width"] == 2


def test_train_function_rejects_sweep_directory(mixed_sweep):
    with pytest.raises(EndecError, match="is a sweep directory"):
        train(f"resume={mixed_sweep.directory}")


def test_sweep_resume_requires_allow_import(run_cli, mixed_sweep):
    assert "--allow-import mynet.Small" in run_cli("train", f"resume={mixed_sweep.directory}", status=1)


def test_sweep_resume_trains_only_unfinished_runs(run_cli, mixed_sweep):
    _, _, timm_run = list_run_directories(mixed_sweep.directory)
    (timm_run / "metrics.json").unlink()
    (timm_run / "checkpoints/last.ckpt").unlink()
    output = run_cli("train", f"resume={mixed_sweep.directory}", *ALLOW_CUSTOM_MODEL, status=1)
    assert output.count("epoch   1") == 1
    assert (timm_run / "metrics.json").exists()


def test_sweep_resume_rejects_stored_hydra_callbacks(run_cli, mixed_sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = shutil.copytree(mixed_sweep.directory, tmp_path / "sweep") / "sweep.json"
    record = json.loads(path.read_bytes())
    record["overrides"] += ["+hydra.callbacks.x._target_=os.mkdir", "+hydra.callbacks.x.path=side_effect"]
    path.write_text(json.dumps(record))
    assert "must be passed again" in run_cli("train", "resume=sweep", *ALLOW_CUSTOM_MODEL, status=1)
    assert not (tmp_path / "side_effect").exists()


def test_sweep_resume_rejects_changed_config(run_cli, resume_arguments):
    assert "init cannot change" in run_cli("train", *resume_arguments, "init=packaged", status=1)


def test_sweep_resumes_with_printed_command(run_cli, resume_arguments):
    assert "epoch   3" in run_cli("train", *resume_arguments)


def test_optuna_sweep_optimizes_validation_accuracy(optuna_directory, optuna_direction):
    runs = pd.read_csv(optuna_directory / "sweep.csv")
    results = yaml.safe_load((optuna_directory / "optimization_results.yaml").read_bytes())
    max_accuracy = runs.val_accuracy.max()
    assert runs.run.nunique() == 3
    assert results["best_value"] == (max_accuracy if optuna_direction == "maximize" else 1 - max_accuracy)


def test_optuna_sweep_resume_reuses_finished_trials(run_cli, optuna_directory):
    assert "\nepoch" not in run_cli("train", f"resume={optuna_directory}", *ALLOW_CUSTOM_MODEL)


def test_sweep_runs_with_submitit_local_launcher(run_cli, custom_model_overrides, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS_DIRECTORY), prepend=":")
    overrides = ["seed=1", "trainer.max_epochs=1", "hydra/launcher=submitit_local", "run_dir=sweep"]
    run_cli("train", "-m", *custom_model_overrides, *overrides)
    assert len(pd.read_csv(tmp_path / "sweep/sweep.csv")) == 1
    assert "epoch   1" in next(tmp_path.glob("sweep/.submitit/*/*.out")).read_text()
