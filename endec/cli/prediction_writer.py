"""The outputs of `python -m endec.predict`: terminal lines, tables, masks and the HTML report."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from endec.errors import InvalidValueError
from endec.inference.classifier import Classifier
from endec.inference.input_prediction import InputPrediction
from endec.inference.prediction import Prediction, Status
from endec.inference.volume_aggregation import VOLUME_TABLE_COLUMNS
from endec.io.atomic_write import is_stream
from endec.io.csv_files import encode_csv_rows
from endec.io.discovery import DiscoveryResult
from endec.io.mask_writer import get_mask_extension, write_mask
from endec.io.output_paths import OutputFile, assign_mask_stems, check_mask_path, prepare_mask_directory
from endec.runtime import console

if TYPE_CHECKING:
    from endec.viewer.session import ViewerSession


@dataclass(frozen=True)
class OutputFiles:
    """The paths of `--csv`, `--volumes` and `--report`, or None for each flag that is absent."""

    slice_table: OutputFile | None
    volume_table: OutputFile | None
    report: OutputFile | None

    @classmethod
    def from_arguments(cls, csv: str | None, volumes: str | None, report: str | None) -> Self:
        """Check that the paths are distinct and overwrite no user file."""
        flags_by_path: dict[str, str] = {}

        def check_flag(flag: str, argument: str | None, description: str) -> OutputFile | None:
            """Validate the `argument` of `flag`, if it was passed."""
            if argument is None:
                return None
            output_file = OutputFile.from_argument(argument, description)
            path = output_file.path
            first_flag = flags_by_path.setdefault(os.path.realpath(path), flag)
            if first_flag != flag and not is_stream(path):
                raise InvalidValueError(f"{first_flag} and {flag} both name {path}. Pass a different file to each.")
            return output_file

        return cls(
            slice_table=check_flag("--csv", csv, "table of slices"),
            volume_table=check_flag("--volumes", volumes, "table of volumes"),
            report=check_flag("--report", report, "report of predictions"),
        )


def _print_prediction(prediction: Prediction) -> None:
    """Print `prediction` as tab-separated fields."""
    confidence = "-" if prediction.confidence is None else f"{prediction.confidence:.1%}"
    fields = (prediction.source.name, prediction.label or "-", confidence, prediction.status, prediction.note)
    # `console.stdout` would expand the tabs to spaces.
    print("\t".join(map(console.escape_control_characters, fields)))


class PredictionWriter:
    """A writer of all requested outputs, which keeps no slices in memory unless a report is requested.

    Attributes:
        status_counts: The number of slices with each status that have been written.
    """

    def __init__(
        self,
        classifier: Classifier,
        discovery: DiscoveryResult,
        input_directory: str,
        output_files: OutputFiles,
        mask_directory: str | None,
        input_paths: Sequence[str] = (),
    ) -> None:
        self.status_counts: Counter[Status] = Counter()
        self._classifier = classifier
        self._discovery = discovery
        self._output_files = output_files
        self._volume_rows: list[list[Any]] = []
        self._volume_summaries: list[str] = []

        self._mask_directory: Path | None = None
        self._mask_stems: dict[str, str] = {}
        if mask_directory:
            classifier.require_segmentation_head()
            self._mask_stems = assign_mask_stems(discovery.inputs, input_directory)
            self._mask_directory = prepare_mask_directory(mask_directory, self._mask_stems.values())

        self._report_session: ViewerSession | None = None
        if output_files.report:
            from endec.viewer import session  # Only a report needs Jinja.

            self._report_session = session.ViewerSession(classifier)
            self._report_session.start_batch(discovery, input_paths or [input_directory])

    def write(self, input_predictions: Iterable[InputPrediction]) -> None:
        """Consume `input_predictions`, write all outputs, and print a summary to standard error."""
        with self._open_slice_table() as slice_table:
            for input_prediction in input_predictions:
                self._write_slices(input_prediction.slice_predictions, slice_table)
                self._record_input(input_prediction)
                self._write_mask(input_prediction)
        console.stderr.print(self._format_summary())
        if self._output_files.volume_table:
            with self._output_files.volume_table.open() as volume_table:
                volume_table.write(encode_csv_rows([VOLUME_TABLE_COLUMNS, *self._volume_rows]))
        if self._output_files.report and self._report_session:
            with self._output_files.report.open(is_private=True) as report:
                report.write(self._report_session.render_report())

    @contextlib.contextmanager
    def _open_slice_table(self) -> Iterator[IO[bytes] | None]:
        """Open the file of `--csv` and write its header, or yield None without that flag."""
        if self._output_files.slice_table is None:
            yield None
            return
        with self._output_files.slice_table.open() as slice_table:
            slice_table.write(encode_csv_rows([self._classifier.columns]))
            yield slice_table

    def _write_slices(self, predictions: list[Prediction], slice_table: IO[bytes] | None) -> None:
        """Write `predictions` to `slice_table`, or print them if it is None."""
        self.status_counts.update(prediction.status for prediction in predictions)
        if slice_table is not None:
            slice_table.write(encode_csv_rows(map(self._classifier.to_row, predictions)))
            return
        for prediction in predictions:
            _print_prediction(prediction)

    def _record_input(self, input_prediction: InputPrediction) -> None:
        """Print a read error, and collect what the volume table, the summary and the report need."""
        if input_prediction.error_message:
            error_line = f"Error: {input_prediction.path}: {input_prediction.error_message}"
            console.stderr.print(console.escape_control_characters(error_line))
        volume_row = input_prediction.to_volume_row()
        if volume_row is not None:
            self._volume_rows.append(volume_row)
        if input_prediction.volume_prediction is not None:
            summary = input_prediction.volume_prediction.format_summary()
            self._volume_summaries.append(console.escape_control_characters(summary))
        if self._report_session is not None:
            self._report_session.add_input(input_prediction)

    def _write_mask(self, input_prediction: InputPrediction) -> None:
        """Write the predicted mask of a readable input, if `--masks` was passed."""
        geometry = input_prediction.geometry
        if self._mask_directory is None or geometry is None:
            return
        predicted_mask = input_prediction.predicted_mask
        if predicted_mask is not None:
            file_name = self._mask_stems[input_prediction.path] + get_mask_extension(geometry)
            check_mask_path(self._mask_directory / file_name)  # the user may have edited it since the command started
            write_mask(self._mask_directory / file_name, predicted_mask, geometry)

    def _format_summary(self) -> str:
        """Format the status counts, the volume predictions and the counts of skipped files."""
        counts = ", ".join(f"{count:,} {status}" for status, count in self.status_counts.most_common())
        lines = [f"Slices: {counts}", *self._volume_summaries, self._discovery.format_skipped_summary()]
        return "\n".join(line for line in lines if line)
