"""The execution of one job of a sweep."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig

from endec.config import Config, load_run_config, validate_config
from endec.errors import EndecError
from endec.runtime import imports
from endec.runtime.allocator import disable_malloc_trim
from endec.runtime.console import log_to_console
from endec.training import cluster
from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.config_builder import build_config, find_user_targets
from endec.training.hydra_adapter.overrides import is_interpolation
from endec.training.hydra_adapter.sweep_grid import SweepGrid
from endec.training.hydra_adapter.sweep_records import JobRecord, load_job_records
from endec.training.run_directory import CONFIG_FILE_NAME

if TYPE_CHECKING:
    from endec.training.split_reference import SplitReference

logger = logging.getLogger(__name__)

_UNSAFE_NAME_CHARACTERS = re.compile(r"[^\w.=-]+")
_MAX_DIRECTORY_NAME_LENGTH = 200
_FAILED_RUN_ACCURACY = 0.0


def _restore_network_options(config: Config, run_directory: Path) -> Config:
    """Restore the options that a started run took from its `init` model, which may have been removed since."""
    stored_config = validate_config(Config, load_run_config(run_directory / CONFIG_FILE_NAME))
    data_config = config.data.model_copy(update={"size": stored_config.data.size})
    return config.model_copy(update={"model": stored_config.model, "data": data_config})


@dataclass(frozen=True)
class SweepJobRunner:
    """The state that all jobs of a sweep share. A launcher may pickle it and send it to another machine.

    Attributes:
        allowed_imports: The classes that the user allowed with `--allow-import`.
        trusts_overrides: Whether the overrides come from the user, and not from a stored sweep.
        maximizes: Whether the sweeper maximizes the objective.
    """

    grid: SweepGrid
    sweep_directory: Path
    allowed_imports: frozenset[str]
    trusts_overrides: bool
    maximizes: bool

    def run_current_job(self) -> float:
        """Run Hydra's current job, and return the validation accuracy to maximize or the error rate to minimize."""
        hydra_config = HydraConfig.get()
        job = self.grid.build_job(hydra_config.overrides.task)
        number = hydra_config.job.num + 1
        name = self.grid.format_job_name(job)
        if hydra_config.sweep.subdir:
            run_directory = Path(hydra_config.runtime.output_dir)
        else:
            directory_name = _UNSAFE_NAME_CHARACTERS.sub("_", f"{number} {name}".strip())
            run_directory = self.sweep_directory / directory_name[:_MAX_DIRECTORY_NAME_LENGTH]

        record = self._find_duplicate_job(name, run_directory)
        if record is None:
            with log_to_console():
                record = self._run_job(job, number, name, run_directory)
            if cluster.is_global_rank_zero():
                record.save()
        return record.objective

    def _find_duplicate_job(self, name: str, run_directory: Path) -> JobRecord | None:
        """Find a successful job whose overrides differ only in options that do not apply to this one."""
        for record in load_job_records(self.sweep_directory):
            if not record.error and record.name == name and record.run_directory != run_directory:
                return record
        return None

    def _run_job(self, job: TrainArguments, number: int, name: str, run_directory: Path) -> JobRecord:
        """Train `job` and return its outcome, which holds the error message if it fails."""
        logger.info("\nRun %d: %s", number, name)
        error_message = None
        try:
            accuracy = self._train_job(job, run_directory)
        except Exception as error:  # One failed job must not abort the others.
            accuracy = _FAILED_RUN_ACCURACY
            error_message = str(error) if isinstance(error, EndecError) else repr(error)
            logger.error("Run %d failed: %s", number, error_message)
        objective = accuracy if self.maximizes else 1 - accuracy
        return JobRecord(
            number=number, name=name, error=error_message, objective=objective, run_directory=run_directory
        )

    def _find_split_reference(self, config: Config, run_directory: Path) -> "SplitReference | None":
        """Find the run of this sweep whose split the run in `run_directory` shares."""
        from endec.training.split_reference import find_split_reference

        directories = sorted(path.parent for path in self.sweep_directory.rglob(CONFIG_FILE_NAME))
        other_directories = [directory for directory in directories if directory != run_directory]
        literal_values = self.grid.arguments.literal_values
        shared_keys = [key for key, value in literal_values.items() if not is_interpolation(str(value))]
        return find_split_reference(config, other_directories, shared_keys)

    def _train_job(self, job: TrainArguments, run_directory: Path) -> float:
        """Start or resume `job` in `run_directory`, and return its validation accuracy."""
        from endec.report.terminal import format_result
        from endec.training.launch import launch_training

        disable_malloc_trim()
        with imports.allow_imports(self.allowed_imports):
            config = build_config(job).model_copy(update={"run_dir": str(run_directory)})
        allowed_imports = set(self.allowed_imports)
        if self.trusts_overrides:
            allowed_imports |= find_user_targets(job, config)
        resuming = (run_directory / CONFIG_FILE_NAME).exists()
        if resuming and config.init:
            config = _restore_network_options(config, run_directory)
        split_reference = self._find_split_reference(config, run_directory)
        with imports.allow_imports(allowed_imports):
            result = launch_training(config, resuming=resuming, split_reference=split_reference)
        if cluster.is_global_rank_zero():
            logger.info("%s", format_result(result))
        else:
            cluster.wait_for_file(run_directory / result.metrics_file_name)
        return result.validation_accuracy or 0.0
