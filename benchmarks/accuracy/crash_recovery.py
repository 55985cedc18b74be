"""Send SIGKILL to training runs at random times, resume them, and compare their weights with an uninterrupted run.

Each trial has a separate cache and run directory and trains on synthetic phantoms. Half of the trials delay the signal
until a file is being written.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from enum import StrEnum
from pathlib import Path

from safetensors.numpy import load_file

from benchmarks.processes import run_endec
from benchmarks.result_files import save_result

_TRIAL_COUNT = 20
_OVERRIDES = ("experiment=demo", "data.phantoms=30", "trainer.max_epochs=12")
_MAX_DELAY_FRACTION = 0.85  # Of the duration of an uninterrupted run.
_DURATION_BACKOFF = 0.9  # Applied to the estimated duration when a run finishes before the signal.
_CACHE_POLL_SECONDS = 0.005
_WRITE_POLL_SECONDS = 0.001


class RunStage(StrEnum):
    """The stage in which a run was killed, with the values that the result file stores."""

    BUILDING_CACHE = "building the cache"
    WRITING_CHECKPOINT = "writing a checkpoint"
    TRAINING = "training"
    FINALIZING = "finishing"


def start_training(trial_directory: Path) -> subprocess.Popen[bytes]:
    """Start a run, and return its process once it has created its cache directory."""
    cache_directory = trial_directory / "cache"
    command = [sys.executable, "-m", "endec.train", *_OVERRIDES, f"run_dir={trial_directory}/run"]
    environment = os.environ | {"ENDEC_CACHE": str(cache_directory)}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None and not cache_directory.exists():
        time.sleep(_CACHE_POLL_SECONDS)
    return process


def measure_uninterrupted_run(trial_directory: Path) -> float:
    """Train to completion, and return the seconds since the cache directory was created."""
    process = start_training(trial_directory)
    start_time = time.perf_counter()
    process.wait()
    return time.perf_counter() - start_time


def kill_training(trial_directory: Path, delay_seconds: float, *, during_write: bool) -> RunStage | None:
    """Start a run and kill it after `delay_seconds`. Return its stage, or None if it had already finished."""
    process = start_training(trial_directory)
    time.sleep(delay_seconds)
    while during_write and process.poll() is None and not any(trial_directory.rglob("*.part")):
        time.sleep(_WRITE_POLL_SECONDS)
    process.kill()
    if process.wait() == 0:
        return None
    return detect_stage(trial_directory / "run")


def detect_stage(run_directory: Path) -> RunStage:
    """Infer the stage of a killed run from its files."""
    if not (run_directory / "config.yaml").exists():
        return RunStage.BUILDING_CACHE
    if any(run_directory.glob("checkpoints/.*.part")):
        return RunStage.WRITING_CHECKPOINT
    if (run_directory / "model.fingerprints").exists():
        return RunStage.FINALIZING
    return RunStage.TRAINING


def resume_training(trial_directory: Path, stage: RunStage) -> None:
    """Resume a killed run, or repeat its command if it had not written its config."""
    if stage is RunStage.BUILDING_CACHE:
        overrides = [*_OVERRIDES, f"run_dir={trial_directory}/run"]
    else:
        overrides = [f"resume={trial_directory}/run"]
    run_endec("train", *overrides, ENDEC_CACHE=str(trial_directory / "cache"))


def load_weight_bytes(trial_directory: Path) -> dict[str, bytes]:
    """Load the raw bytes of each tensor of the trained model."""
    tensors = load_file(trial_directory / "run" / "model.safetensors")
    return {name: tensor.tobytes() for name, tensor in tensors.items()}


def main() -> None:
    """Run the trials and save `kills.json`."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    rng = random.Random(0)
    trials = []
    with tempfile.TemporaryDirectory() as work_directory:
        reference_directory = Path(work_directory, "uninterrupted")
        run_seconds = measure_uninterrupted_run(reference_directory)
        expected_weights = load_weight_bytes(reference_directory)
        while len(trials) < _TRIAL_COUNT:
            trial_directory = Path(tempfile.mkdtemp(dir=work_directory))
            # Stratified sampling distributes the delays over the complete run.
            delay_seconds = run_seconds * (len(trials) + rng.random()) / _TRIAL_COUNT * _MAX_DELAY_FRACTION
            stage = kill_training(trial_directory, delay_seconds, during_write=len(trials) % 2 == 0)
            if stage is None:
                run_seconds *= _DURATION_BACKOFF
                continue
            resume_training(trial_directory, stage)
            trials.append({"during": stage.value, "identical": load_weight_bytes(trial_directory) == expected_weights})
            print(trials[-1], flush=True)
    save_result("kills", {"kills": trials})


if __name__ == "__main__":
    main()
