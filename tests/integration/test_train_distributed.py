"""Training and testing in multiple processes, and under SLURM."""

import json
import os
import signal
import socket
import subprocess

import pandas as pd
import pytest
from helpers import build_command, create_trainer, have_equal_weights, run_python

from endec.data.module import ScanDataModule
from endec.models import EnDeC
from endec.train import train

DDP_TEST_SCRIPT = """\
import json, sys, lightning
from endec.data.module import ScanDataModule
from endec.models import EnDeC
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_spawn", logger=False, enable_progress_bar=False)
data = ScanDataModule("manifest", sys.argv[2], batch_size=4)
print(json.dumps(trainer.test(EnDeC.from_pretrained(sys.argv[1]), data, verbose=False)[0]))
"""


def start_train_process(*overrides, environment=None, **popen_options):
    """Start the train command with one thread, piped output and the additional variables of `environment`."""
    return subprocess.Popen(
        build_command("train", *overrides),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | (environment or {}),
        **popen_options,
    )


def read_until_second_epoch(process):
    """Return the standard output of `process` that precedes the log line of epoch 2."""
    lines = []
    for line in process.stdout:
        if line.startswith("epoch   2"):
            return "".join(lines)
        lines.append(line)
    pytest.fail(f"Training ended before epoch 2: {process.stderr.read()}")


def find_free_port():
    """Return an unused TCP port of the loopback interface."""
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def parse_output_directory(output):
    """Return the run or sweep directory from the last line of the train command's `output`."""
    return output.split(" directory: ")[-1].strip()


def test_ddp_test_metrics_equal_single_process_metrics_with_uneven_shards(demo_run_directory, tmp_path):
    samples = pd.read_csv(demo_run_directory / "split.csv")
    manifest_path = tmp_path / "manifest.csv"
    samples.drop(samples.index[samples.split == "test"][17:]).to_csv(manifest_path, index=False)
    data_module = ScanDataModule("manifest", str(manifest_path), batch_size=4)
    (expected,) = create_trainer().test(EnDeC.from_pretrained(demo_run_directory), data_module, verbose=False)
    assert len(data_module.get_split_indices("test")) == 17

    output = run_python(DDP_TEST_SCRIPT, demo_run_directory, manifest_path)
    assert json.loads(output.splitlines()[-1]) == pytest.approx(expected, abs=1e-5)


def test_ddp_shards_cover_training_split_with_default_trainer(dataset_directory):
    sampled_indices = []
    for rank in range(2):
        trainer = create_trainer(devices=2, strategy="ddp")
        trainer.strategy.cluster_environment.global_rank = lambda rank=rank: rank
        trainer.strategy.cluster_environment.world_size = lambda: 2
        data_module = ScanDataModule("folder", dataset_directory, size=32, batch_size=4)
        data_module.setup()
        data_module.trainer = trainer
        # Lightning injects its distributed sampler here, and has no public way to do that without a process group.
        loader = trainer._data_connector._prepare_dataloader(data_module.train_dataloader(), True, "train")
        for row_indices, _ in loader.sampler:
            sampled_indices.extend(row_indices)
    assert sorted(sampled_indices) == list(data_module.get_split_indices("train"))


def test_spawned_ddp_stops_resumably_on_sigterm_under_sbatch(run_cli, fast_overrides, tmp_path):
    overrides = [*fast_overrides, "trainer=ddp", "trainer.devices=2", "patience=null", f"run_dir={tmp_path}"]
    sbatch_environment = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
    process = start_train_process(*overrides, environment=sbatch_environment)
    stdout = read_until_second_epoch(process)
    process.terminate()
    _, stderr = process.communicate(timeout=60)  # The pipes close only after the child processes have exited too.
    assert process.returncode == 130
    assert stdout.count("epoch   1") == 1
    assert f"resume={tmp_path}" in stderr
    assert "Traceback" not in stderr

    run_cli("train", f"resume={tmp_path}", "trainer.devices=1", "trainer.max_epochs=1")
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == 8


def test_srun_tasks_share_one_run(fast_overrides, tmp_path):
    step_environment = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_port()),
        "SLURM_JOB_ID": "7",
        "SLURM_NTASKS": "2",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NUM_NODES": "1",
        "SLURM_NODEID": "0",
    }
    processes = []
    for rank in ("0", "1"):
        environment = step_environment | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}
        process = start_train_process(*fast_overrides, "trainer.max_epochs=1", environment=environment, cwd=tmp_path)
        processes.append(process)
    rank_zero_stdout, rank_zero_stderr = processes[0].communicate(timeout=120)
    rank_one_stdout, _ = processes[1].communicate(timeout=120)

    assert [process.returncode for process in processes] == [0, 0], rank_zero_stderr
    assert "on 2 x cpu" in rank_zero_stdout
    assert "Run directory" in rank_zero_stdout
    assert "epoch" not in rank_one_stdout
    (run_directory,) = tmp_path.glob("runs/*")
    assert (run_directory / "model.safetensors").exists()


@pytest.mark.parametrize("directory_overrides", [[], ["run_dir=run"]], ids=["generated", "explicit"])
def test_slurm_requeue_resumes_run(run_cli, custom_model_overrides, tmp_path, monkeypatch, directory_overrides):
    callback_overrides = ["+callbacks.recorder._target_=mynet.RecordingCallback", "+callbacks.recorder.stop_if=stop"]
    overrides = [*custom_model_overrides, "trainer.max_epochs=4", *callback_overrides]
    uninterrupted_run = train(*overrides).directory

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    stop_path = tmp_path / "stop"
    stop_path.touch()
    run_cli("train", *overrides, *directory_overrides, status=130)
    stop_path.unlink()

    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    output = run_cli("train", *overrides, *directory_overrides)
    assert "epoch   2" not in output
    assert have_equal_weights(uninterrupted_run, tmp_path / parse_output_directory(output))


@pytest.mark.parametrize("flags", [[], ["-m"]], ids=["run", "sweep"])
def test_slurm_requeue_finds_directories_of_repeated_command(run_cli, custom_model_overrides, monkeypatch, flags):
    def run_job_script():
        return [run_cli("train", *flags, *custom_model_overrides, "trainer.max_epochs=1") for _ in range(2)]

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    outputs = run_job_script()
    directories = [parse_output_directory(output) for output in outputs]
    assert [output.count("epoch   1") for output in outputs] == [1, 1]
    assert directories[0] != directories[1]

    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    requeued_outputs = run_job_script()
    assert [output.count("epoch   1") for output in requeued_outputs] == [0, 0]
    assert [parse_output_directory(output) for output in requeued_outputs] == directories


def test_sigterm_to_process_group_prints_only_resume_hint(fast_overrides, tmp_path):
    overrides = [*fast_overrides, "data.workers=1", "patience=null", f"run_dir={tmp_path}"]
    process = start_train_process(*overrides, start_new_session=True)
    read_until_second_epoch(process)
    os.killpg(process.pid, signal.SIGTERM)
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == 130
    assert stderr == f"Stopped. Resume with: python -m endec.train resume={tmp_path}\n"
