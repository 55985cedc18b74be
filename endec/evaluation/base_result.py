"""The base class of the objects that `train`, `evaluate`, `audit` and `compare` return."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from endec.errors import InvalidValueError
from endec.io.data_urls import build_notebook_iframe

Table = tuple[list[str], list[list[str]]]  # Column names and formatted rows.


@dataclass(repr=False)
class BaseResult(ABC):
    """A view of a finished output directory, which prints as a summary and renders as its HTML report in Jupyter."""

    metrics_file_name: ClassVar[str]
    report_file_name: ClassVar[str]

    directory: Path

    def __post_init__(self) -> None:
        """Convert `directory` to a `Path`."""
        self.directory = Path(self.directory)

    @property
    def folder(self) -> Path:
        """The released name of `directory`."""
        return self.directory

    @property
    def report_path(self) -> Path:
        """The path of the HTML report."""
        return self.directory / self.report_file_name

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The contents of the directory's JSON file."""
        try:
            return json.loads((self.directory / self.metrics_file_name).read_bytes())
        except (OSError, ValueError) as error:
            raise InvalidValueError(
                f"{self.directory} has no valid {self.metrics_file_name}. Check that the command has finished."
            ) from error

    @abstractmethod
    def format_headline(self) -> str:
        """Format the main result as one line."""

    @abstractmethod
    def format_summary_lines(self) -> list[str]:
        """Format the sentences that qualify the headline."""

    def format_tables(self) -> list[Table]:
        """Format the tables that the command prints after the summary lines."""
        return []

    def __repr__(self) -> str:
        """Return the headline, the summary lines and the directory."""
        return "\n".join([self.format_headline(), *self.format_summary_lines(), f"Directory: {self.directory}"])

    def _repr_html_(self) -> str:
        """Return the HTML report in an iframe, for Jupyter."""
        return build_notebook_iframe(self.report_path)
