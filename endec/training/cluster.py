"""The rank and the job of this process, from the environment variables of torchrun and SLURM."""

import os
import time
import uuid
from pathlib import Path
from typing import NamedTuple

_POLL_INTERVAL_SECONDS = 1


class ClusterTopology(NamedTuple):
    """The number of nodes that a launcher uses, and the number of processes on each."""

    node_count: int
    processes_per_node: int


def _get_int_variable(name: str, default: int = 1) -> int:
    """Return the environment variable `name` as an integer, or `default` if it is not set."""
    return int(os.environ.get(name, default))


def is_torchrun_process() -> bool:
    """Return whether torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_launched_externally() -> bool:
    """Return whether torchrun or srun started one process for each device. sbatch alone starts only one."""
    return is_torchrun_process() or _get_int_variable("SLURM_STEP_NUM_TASKS") > 1


def is_global_rank_zero() -> bool:
    """Return whether this is the process that writes the run's files: rank 0 of a launcher, or the only process."""
    if not is_launched_externally():
        return True
    rank_variable = "RANK" if is_torchrun_process() else "SLURM_PROCID"
    return _get_int_variable(rank_variable, 0) == 0


def get_cluster_topology() -> ClusterTopology:
    """Return the topology of the torchrun or srun command that started this process."""
    if is_torchrun_process():
        processes_per_node = _get_int_variable("LOCAL_WORLD_SIZE")
        return ClusterTopology(_get_int_variable("WORLD_SIZE") // processes_per_node, processes_per_node)
    node_count = _get_int_variable("SLURM_STEP_NUM_NODES")
    return ClusterTopology(node_count, _get_int_variable("SLURM_STEP_NUM_TASKS") // node_count)


def get_slurm_job_id() -> str | None:
    """Return the ID of the SLURM job, or None outside of one."""
    return os.environ.get("SLURM_JOB_ID")


def get_slurm_restart_count() -> int:
    """Return the number of times that SLURM has requeued this job."""
    return _get_int_variable("SLURM_RESTART_COUNT", 0)


def get_launch_id() -> str:
    """Return the ID that the processes of one torchrun or srun command share, or else a new random ID."""
    if not is_launched_externally():
        return uuid.uuid4().hex
    id_variable = "TORCHELASTIC_RUN_ID" if is_torchrun_process() else "SLURM_STEP_ID"
    return os.environ.get(id_variable, "")


def is_restarted() -> bool:
    """Return whether SLURM or torchrun has restarted this command, as after a requeue."""
    return get_slurm_restart_count() > 0 or _get_int_variable("TORCHELASTIC_RESTART_COUNT", 0) > 0


def wait_for_file(path: Path) -> None:
    """Block every other rank until rank zero has written `path`."""
    while not is_global_rank_zero() and not path.exists():
        time.sleep(_POLL_INTERVAL_SECONDS)
