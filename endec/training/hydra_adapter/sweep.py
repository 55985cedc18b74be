"""Multirun through Hydra's sweepers and launchers, in one resumable directory."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from endec.errors import EndecError, InvalidValueError, format_item_list
from endec.runtime import imports
from endec.training import cluster
from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.composition import (
    run_hydra_main,
    use_hydra_resolver,
)
from endec.training.hydra_adapter.config_builder import build_config
from endec.training.hydra_adapter.overrides import is_interpolation, quote_value
from endec.training.hydra_adapter.sweep_grid import SweepGrid
from endec.training.hydra_adapter.sweep_job import SweepJobRunner
from endec.training.hydra_adapter.sweep_records import (
    SWEEP_FILE_NAME,
    JobRecord,
    SweepRecord,
    is_sweep_directory,
    load_job_records,
)
from endec.training.hydra_adapter.sweep_resume import format_resume_command, restore_sweep_arguments
from endec.training.hydra_adapter.workarounds import wrap_hydra_errors
from endec.training.run_directory import resolve_run_directory

_VALIDATION_SAMPLE_SIZE = 50  # Of a larger grid, about this many evenly spaced jobs are validated in advance.


@dataclass(frozen=True)
class SweepResult:
    """The outcome of all jobs of a sweep."""

    directory: Path
    jobs: list[JobRecord]

    @property
    def run_directories(self) -> dict[str, Path]:
        """The directories of the successful runs, by job name."""
        return {job.name: job.run_directory for job in self.jobs if not job.error}

    def raise_for_failed_jobs(self) -> None:
        """Raise an `EndecError` that lists the failed jobs, if there are any."""
        failures = [f"{job.name}: {job.error}" for job in self.jobs if job.error]
        if failures:
            raise EndecError(
                f"{len(failures)} of {len(self.jobs)} runs failed. Retry them with resume={self.directory}."
                + format_item_list(failures)
            )


def is_sweep(arguments: TrainArguments, *, multirun: bool) -> bool:
    """Return whether `-m`, `hydra.mode` or the directory to resume selects a sweep."""
    if multirun:
        return True
    if arguments.resume_directory:
        return is_sweep_directory(arguments.resume_directory)
    return "MULTIRUN" in str(SweepGrid(arguments).hydra_config.mode)


def run_sweep(arguments: TrainArguments) -> SweepResult:
    """Start the sweep that `arguments` describe, or resume the one that they name."""
    resume_directory = arguments.resume_directory
    if resume_directory:
        if not is_sweep_directory(resume_directory):
            raise InvalidValueError(f"{resume_directory} is not a sweep directory. Resume it without -m.")
        arguments = restore_sweep_arguments(arguments, resume_directory)

    grid = SweepGrid(arguments)
    untrusted_targets = _validate_jobs(grid)
    sweep_directory = _prepare_sweep_directory(grid, untrusted_targets, resume_directory)
    job_runner = SweepJobRunner(
        grid=grid,
        sweep_directory=sweep_directory,
        allowed_imports=imports.get_allowed_imports(),
        trusts_overrides=resume_directory is None,
        maximizes="maximize" in str(grid.hydra_config.sweeper.get("direction")),
    )
    try:
        _run_multirun(job_runner, _build_hydra_arguments(grid, sweep_directory))
    except KeyboardInterrupt:
        command = format_resume_command(sweep_directory, imports.build_allow_import_flags(sorted(untrusted_targets)))
        raise KeyboardInterrupt(f"Resume with: {command}") from None
    return SweepResult(sweep_directory, load_job_records(sweep_directory))


def _validate_jobs(grid: SweepGrid) -> set[str]:
    """Raise the first error if no job has a valid config, and return the untrusted targets that the jobs name."""
    jobs = list(grid.iter_jobs())
    sampled_jobs = jobs[:: max(1, len(jobs) // _VALIDATION_SAMPLE_SIZE)]
    untrusted_targets: set[str] = set()
    errors = []
    for job in sampled_jobs:
        try:
            untrusted_targets.update(imports.find_untrusted_targets(build_config(job).to_dict()))
        except EndecError as error:
            errors.append(error)
    if len(errors) == len(sampled_jobs):
        raise errors[0]
    return untrusted_targets


def _get_requested_directory(grid: SweepGrid) -> str:
    """Return `run_dir` or else `hydra.sweep.dir`, with its interpolations resolved for the first job."""
    first_job = next(grid.iter_jobs())
    run_directory = grid.arguments.literal_values.get("run_dir")
    if is_interpolation(run_directory):
        return str(build_config(first_job).run_dir)
    with wrap_hydra_errors(), use_hydra_resolver(grid.composed_config):
        return run_directory or grid.hydra_config.sweep.dir


def _prepare_sweep_directory(grid: SweepGrid, untrusted_targets: set[str], resume_directory: Path | None) -> Path:
    """Resolve the sweep directory, and return it once it holds sweep.json."""
    record = SweepRecord.from_arguments(grid.arguments, untrusted_targets)
    requested_directory = resume_directory or _get_requested_directory(grid)
    with resolve_run_directory(
        requested_directory,
        "sweep",
        serialized_config=json.dumps(record.model_dump()),
        marker_file_name=SWEEP_FILE_NAME,
        resuming=resume_directory is not None,
    ) as sweep_directory:
        if cluster.is_global_rank_zero() and not is_sweep_directory(sweep_directory):
            record.save(sweep_directory)
    # Otherwise Hydra could write to the directory on another rank before rank zero has verified that it is empty.
    cluster.wait_for_file(sweep_directory / SWEEP_FILE_NAME)
    return sweep_directory


def _build_hydra_arguments(grid: SweepGrid, sweep_directory: Path) -> list[str]:
    """Build the command-line arguments with which Hydra runs `grid` in `sweep_directory`."""
    escaped_directory = str(sweep_directory).replace("${", r"\${")
    hydra_arguments = [*grid.to_hydra_overrides(), f"hydra.sweep.dir={quote_value(escaped_directory)}"]
    has_unseeded_sampler = OmegaConf.select(grid.hydra_config, "sweeper.sampler.seed", default=0) is None
    if has_unseeded_sampler:
        # With a fixed seed, a resumed search proposes its finished trials again.
        hydra_arguments.append("hydra.sweeper.sampler.seed=0")
    if grid.arguments.config_directory:
        hydra_arguments += ["--config-dir", grid.arguments.config_directory]
    return hydra_arguments


def _run_multirun(job_runner: SweepJobRunner, hydra_arguments: Sequence[str]) -> None:
    """Let Hydra's sweeper and launcher call `job_runner` for each job."""

    def run_job(_composed_config: DictConfig) -> float:
        """Run the current job, which composes its own config without the inapplicable overrides."""
        return job_runner.run_current_job()

    run_hydra_main(run_job, ["--multirun", *hydra_arguments])
