"""The state of the viewer: the inputs that it lists, and the files that it offers for download."""

import base64
import io
import itertools
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from endec.inference.classifier import Classifier
from endec.inference.input_prediction import InputPrediction
from endec.inference.inputs import InputSlice
from endec.inference.prediction import Status
from endec.inference.volume_aggregation import VOLUME_TABLE_COLUMNS
from endec.io.csv_files import encode_csv_rows
from endec.io.discovery import DiscoveryResult, InputSource
from endec.io.mask_writer import encode_mask, get_mask_extension
from endec.io.output_paths import assign_mask_stems
from endec.io.skip_reasons import describe_skipped_file
from endec.viewer.display_names import DisplayNames, find_unused_name
from endec.viewer.image_encoding import encode_heatmap
from endec.viewer.input_details import build_input_details, build_input_summary
from endec.viewer.page import render_page
from endec.viewer.payloads import InputDetails, InputSummary, SessionState

_SLICE_TABLE_NAME = "predictions.csv"
_VOLUME_TABLE_NAME = "volumes.csv"
_MASK_ARCHIVE_NAME = "masks.zip"
_REPORT_NAME = "report.html"

_BATCH_IMAGE_BYTES = 36_000_000  # The inputs of one batch share this budget for their encoded slices.
_MIN_SLICE_IMAGE_BYTES = 12_000  # Keeps each slice legible.
_MAX_INPUT_IMAGE_BYTES = 7_000_000  # Keeps the report of a single input below 10 MB.
_MAX_LISTED_SKIPPED_FILES = 200


@dataclass
class _SessionEntry:
    """One input with its part of each download.

    Attributes:
        summary: Its item in the input list.
        path: Its absolute path, which no download contains.
        details: What the page shows when it is selected.
        table_rows: Its rows in each table, by the table's file name.
        mask_file: The extension and the content of its mask, if the model predicts one.
        pending_heatmaps: The slice and the label for each slice index whose heatmap is not computed yet.
    """

    summary: InputSummary
    path: str
    details: InputDetails = field(default_factory=InputDetails)
    table_rows: dict[str, list[list[Any]]] = field(default_factory=dict)
    mask_file: tuple[str, bytes] | None = None
    pending_heatmaps: dict[int, tuple[InputSlice, str | None]] = field(default_factory=dict)


class ViewerSession:
    """The results that the viewer shows. Call `start_batch`, and then `add_input` for each input of that batch.

    Attributes:
        classifier: The model that predicts the inputs.
        display_names: The names of the inputs of the current batch.
    """

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self.display_names = DisplayNames([], [])
        self._table_columns = {_SLICE_TABLE_NAME: classifier.columns, _VOLUME_TABLE_NAME: VOLUME_TABLE_COLUMNS}
        self._entries: dict[int, _SessionEntry] = {}
        self._next_id = 0  # IDs are never reused, so an ID in any tab refers to one input or to none.
        self._removed_ids: list[int] = []
        self._used_names: set[str] = set()
        self._skipped = DiscoveryResult()
        self._batch_input_count = 0
        self._batch_start_id = 0

    def start_batch(self, discovery: DiscoveryResult, input_paths: Sequence[str]) -> None:
        """Start a batch of the inputs under `input_paths`, which are as the user passed them."""
        self.display_names = DisplayNames(input_paths, discovery.inputs)
        self._batch_input_count = len(discovery.inputs)
        self._batch_start_id = self._next_id
        skipped_paths = {reason: list(names) for reason, names in self._skipped.skipped_paths.items()}
        for reason, new_paths in discovery.skipped_paths.items():
            skipped_paths.setdefault(reason, []).extend(map(self.display_names.get_name, new_paths))
        self._skipped = DiscoveryResult([], skipped_paths)  # Replaced, not mutated, as the server thread reads it.

    def add_input(self, input_prediction: InputPrediction) -> None:
        """Add an input of the current batch. Its slices must have their `original_pixels`."""
        name = find_unused_name(self.display_names.get_name(input_prediction.path), self._used_names)
        summary = build_input_summary(input_prediction, self._next_id, name)
        entry = _SessionEntry(summary, input_prediction.path, table_rows=self._build_table_rows(input_prediction, name))
        geometry = input_prediction.geometry
        if geometry is None:
            error_message = self.display_names.remove_directories(input_prediction.error_message)
            entry.details = InputDetails(explanation=f"Reason: {error_message.rstrip('.')}.")
        else:
            predictions = input_prediction.slice_predictions
            entry.details = build_input_details(input_prediction, geometry, self._compute_byte_budget(len(predictions)))
            entry.details["notes"] = list(map(self.display_names.remove_directories, entry.details["notes"]))
            predicted_mask = input_prediction.predicted_mask
            if predicted_mask is not None:
                entry.mask_file = get_mask_extension(geometry), encode_mask(predicted_mask, geometry)
            elif input_prediction.overall_prediction.status != Status.UNFAMILIAR:
                for index, prediction in enumerate(predictions):  # The copies do not retain the original pixels.
                    entry.pending_heatmaps[index] = InputSlice("", pixels=prediction.source.pixels), prediction.label
        self._used_names.add(name)
        self._entries[self._next_id] = entry
        self._next_id += 1

    def remove_input(self, input_id: int) -> None:
        """Remove an input from the list and from all downloads. An unknown `input_id` raises `KeyError`."""
        entry = self._entries.pop(input_id)
        self._used_names.remove(entry.summary["name"])
        self._removed_ids.append(input_id)

    def get_state(self, start_id: int = 0) -> SessionState:
        """Return the inputs from `start_id` on, with the removed inputs and the skipped files of the session."""
        entries = self._entries.copy()  # The model's thread may add or remove an entry meanwhile.
        skipped = self._skipped
        skipped_files = [
            f"{name} ({describe_skipped_file(name, reason)})"
            for reason, names in skipped.skipped_paths.items()
            for name in names[:_MAX_LISTED_SKIPPED_FILES]
        ]
        return SessionState(
            inputs=[entry.summary for input_id, entry in entries.items() if input_id >= start_id],
            removed_ids=list(self._removed_ids),
            batch_start_id=self._batch_start_id,
            skipped_summary=skipped.format_skipped_summary(),
            skipped_files=skipped_files[:_MAX_LISTED_SKIPPED_FILES],
        )

    def get_details(self, input_id: int) -> InputDetails:
        """Return the details of an input. An unknown `input_id` raises `KeyError`."""
        return self._entries[input_id].details

    def get_input_path(self, input_id: int) -> str:
        """Return the absolute path of an input. An unknown `input_id` raises `KeyError`."""
        return self._entries[input_id].path

    def get_overlay_url(self, input_id: int, slice_index: int) -> str | None:
        """Return the contour of a slice, or its heatmap, which is computed on the first request."""
        entry = self._entries[input_id]
        slice_details = entry.details["slices"][slice_index]
        if slice_index in entry.pending_heatmaps:
            source, label = entry.pending_heatmaps.pop(slice_index)
            slice_details["overlay_url"] = encode_heatmap(self.classifier.explain_slice(source, label).heatmap)
        return slice_details["overlay_url"]

    def build_download(self, file_name: str) -> bytes:
        """Build the content of a download. An unknown `file_name` raises `KeyError`."""
        if file_name == _REPORT_NAME:
            return self.render_report()
        if file_name == _MASK_ARCHIVE_NAME:
            return self._build_mask_archive()
        columns = self._table_columns[file_name]
        rows = itertools.chain.from_iterable(entry.table_rows[file_name] for entry in self._entries.values())
        return encode_csv_rows([columns, *rows])

    def render_report(self) -> bytes:
        """Render the session as a self-contained HTML file."""
        return render_page(self.classifier, resources=self._iter_resources()).encode()

    def _build_table_rows(self, input_prediction: InputPrediction, name: str) -> dict[str, list[list[Any]]]:
        """Build the rows of the input `name` in each table, without the directories in `path` and `note`."""
        is_renamed = name != self.display_names.get_name(input_prediction.path)

        def get_row_name(path: str) -> str:
            if path == input_prediction.path:
                return name
            return f"{name}/{os.path.basename(path)}" if is_renamed else self.display_names.get_name(path)

        def remove_directories(row: list[Any], table_name: str) -> list[Any]:
            values = dict(zip(self._table_columns[table_name], row, strict=True))
            values["path"] = get_row_name(values["path"])
            values["note"] = self.display_names.remove_directories(values["note"])
            return list(values.values())

        slice_rows = map(self.classifier.to_row, input_prediction.slice_predictions)
        volume_row = input_prediction.to_volume_row()
        return {
            _SLICE_TABLE_NAME: [remove_directories(row, _SLICE_TABLE_NAME) for row in slice_rows],
            _VOLUME_TABLE_NAME: [] if volume_row is None else [remove_directories(volume_row, _VOLUME_TABLE_NAME)],
        }

    def _compute_byte_budget(self, slice_count: int) -> int:
        """Compute the number of bytes for the encoded slices of one input of the current batch."""
        bytes_per_input = _BATCH_IMAGE_BYTES // self._batch_input_count
        return min(max(bytes_per_input, _MIN_SLICE_IMAGE_BYTES * slice_count), _MAX_INPUT_IMAGE_BYTES)

    def _build_mask_archive(self) -> bytes:
        """Build a zip archive of all predicted masks, each named after its item in the list."""
        mask_files = {entry.summary["name"]: entry.mask_file for entry in self._entries.values() if entry.mask_file}
        stems = assign_mask_stems(map(InputSource.from_file, mask_files), "")
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, (extension, content) in mask_files.items():
                file_name = stems[name] + extension
                archive.writestr(file_name.encode(errors="replace").decode(), content)  # Zip names allow no surrogates.
        return buffer.getvalue()

    def _iter_resources(self) -> Iterator[tuple[str, Any]]:
        """Yield the URL path and the content of each resource that a report embeds in place of a server."""
        state = self.get_state()
        state["batch_start_id"] = 0
        yield "state", state
        for input_id, entry in self._entries.items():
            for slice_index in list(entry.pending_heatmaps):
                self.get_overlay_url(input_id, slice_index)
            yield f"inputs/{input_id}", entry.details
        for file_name in (*self._table_columns, _MASK_ARCHIVE_NAME):
            yield f"files/{file_name}", base64.b64encode(self.build_download(file_name)).decode()
