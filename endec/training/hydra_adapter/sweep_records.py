"""The files that make a sweep resumable: sweep.json, and a .job.json for each job that has ended."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from endec.errors import InvalidValueError
from endec.io.atomic_write import write_json
from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.overrides import get_override_key

SWEEP_FILE_NAME = "sweep.json"
_JOB_FILE_NAME = ".job.json"


def is_sweep_directory(directory: Path | None) -> bool:
    """Return whether a sweep was started in `directory`."""
    return directory is not None and (directory / SWEEP_FILE_NAME).exists()


class SweepRecord(BaseModel):
    """The contents of sweep.json: the arguments that started a sweep."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    overrides: list[str]
    literal_values: Annotated[dict[str, Any], Field(alias="paths")]
    untrusted_targets: Annotated[list[str], Field(alias="classes")]
    config_directory: Annotated[str | None, Field(alias="config_dir")]
    config_file: str | None

    @classmethod
    def from_arguments(cls, arguments: TrainArguments, untrusted_targets: set[str]) -> Self:
        """Record `arguments` without the sweep directory, which may be moved."""
        return cls(
            overrides=[override for override in arguments.overrides if get_override_key(override) != "hydra.sweep.dir"],
            literal_values=arguments.literal_values | {"run_dir": None},
            untrusted_targets=sorted(untrusted_targets),
            config_directory=arguments.config_directory,
            config_file=arguments.config_file,
        )

    @classmethod
    def load(cls, sweep_directory: Path) -> Self:
        """Load the sweep.json of `sweep_directory`."""
        path = sweep_directory / SWEEP_FILE_NAME
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except ValueError as error:
            raise InvalidValueError(f"{path} is corrupt or does not describe a sweep.") from error

    def save(self, sweep_directory: Path) -> None:
        """Write sweep.json to `sweep_directory`."""
        write_json(sweep_directory / SWEEP_FILE_NAME, self.model_dump())


class JobRecord(BaseModel):
    """The contents of .job.json: the outcome of one job, which a launcher may have run in another process."""

    number: int
    name: str
    error: str | None
    objective: float
    run_directory: Path = Field(exclude=True)

    def save(self) -> None:
        """Write .job.json to the run directory."""
        write_json(self.run_directory / _JOB_FILE_NAME, self.model_dump())


def load_job_records(sweep_directory: Path) -> list[JobRecord]:
    """Load the records of all jobs that have ended, in the order of their numbers."""
    records = [
        JobRecord.model_validate(json.loads(path.read_bytes()) | {"run_directory": path.parent})
        for path in sweep_directory.rglob(_JOB_FILE_NAME)
    ]
    return sorted(records, key=lambda record: record.number)
