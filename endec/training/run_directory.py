"""Selection and locking of the directory of a run or a sweep."""

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path

from endec.errors import InvalidValueError
from endec.io.atomic_write import write_atomically
from endec.io.output_directories import RUNS_DIRECTORY_NAME, hold_lock, open_output_directory, restrict_to_owner
from endec.runtime.text import iter_numbered_names
from endec.training import cluster

CONFIG_FILE_NAME = "config.yaml"
CHECKPOINT_DIRECTORY_NAME = "checkpoints"
_TEMPORARY_FILE_PATTERN = ".*.part"


def format_fold_directory_name(fold_index: int) -> str:
    """Return the name of the subdirectory of the fold with the zero-based `fold_index`."""
    return f"fold-{fold_index + 1}"


def resolve_run_directory(
    requested_directory: str | Path | None, name: str, *, serialized_config: str, marker_file_name: str, resuming: bool
) -> contextlib.AbstractContextManager[Path]:
    """Return a context manager for a new or empty directory, or for the existing directory of a resumed run.

    All processes of a launcher get the same directory.

    Args:
        requested_directory: The directory that the user specified, or None for a generated one under runs/.
        name: A part of the generated directory name.
        serialized_config: The config as text, whose checksum distinguishes the commands of one SLURM job.
        marker_file_name: The file whose presence shows that the run or sweep has started.
        resuming: Whether the user passed `resume=`.
    """
    slurm_job_id = cluster.get_slurm_job_id()
    if requested_directory:
        directory = Path(requested_directory).expanduser().absolute()
        can_auto_resume = cluster.is_restarted()
    elif slurm_job_id:
        checksum = zlib.crc32(serialized_config.encode())
        directory = _reserve_slurm_directory(f"slurm-{slurm_job_id}_{name}_{checksum:08x}")
        can_auto_resume = True
    elif cluster.is_launched_externally():
        raise InvalidValueError("torchrun requires run_dir=<a directory that every process can access>.")
    else:
        return _open_empty_directory(None, name)

    is_auto_resuming = can_auto_resume and (directory / marker_file_name).exists()
    if resuming or is_auto_resuming or not cluster.is_global_rank_zero():
        return contextlib.nullcontext(directory)
    return _open_empty_directory(directory, name)


def _open_empty_directory(directory: Path | None, name: str) -> contextlib.AbstractContextManager[Path]:
    """Return a context manager for `directory`, which must be new or empty, or for a generated directory."""
    return open_output_directory(directory, name, "Choose another run_dir, or resume the existing run with resume=.")


def _reserve_slurm_directory(stem: str) -> Path:
    """Reserve the first of runs/STEM, runs/STEM_2 and so on that no other command has used since the job's last start.

    A requeued job reruns its script from the beginning, so each command gets the directory that it had before.
    """
    launch_id = cluster.get_launch_id()
    for directory_name in iter_numbered_names(stem):
        directory = Path(RUNS_DIRECTORY_NAME, directory_name).absolute()
        reservation_path = directory / f".slurm-start-{cluster.get_slurm_restart_count()}"
        if not reservation_path.exists() or reservation_path.read_text() == launch_id:
            break
    if cluster.is_global_rank_zero():
        write_atomically(reservation_path, launch_id)
    return directory


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create, lock and restrict `directory` on rank zero, or raise `EndecError` if another process has locked it."""
    if not cluster.is_global_rank_zero():
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    with hold_lock(directory / ".lock", f"Another process is running in {directory}."):
        restrict_to_owner(directory)
        _remove_temporary_files(directory)
        yield


def _remove_temporary_files(run_directory: Path) -> None:
    """Remove the incomplete atomic writes that a killed run left in `run_directory`."""
    for directory in (run_directory, run_directory / CHECKPOINT_DIRECTORY_NAME):
        for temporary_path in list(directory.glob(_TEMPORARY_FILE_PATTERN)):
            temporary_path.unlink()
