"""The JSON objects that the viewer's script reads, from the server or from the templates of a saved report."""

from typing import NotRequired, TypedDict

from endec.viewer.status_text import Severity


class InputSummary(TypedDict):
    """One item of the input list. An unreadable input has a `slice_count` of 0.

    `sort_rank`, `tumor_percentage` and `confidence` are sort keys. `confidence` is None without a prediction.
    """

    id: int
    name: str
    headline: str
    severity: Severity
    tumor_type: str
    probability_summary: str
    sort_rank: int
    confidence: float | None
    tumor_percentage: int
    slice_count: int


class SliceDetails(TypedDict):
    """One slice. `overlay_url` is empty if there is no overlay, and None for a heatmap that has not been computed."""

    image_url: str
    overlay_url: str | None
    headline: str
    severity: Severity
    tumor_probability: float
    percentages: list[int]


class InputDetails(TypedDict, total=False):
    """The selected input. An unreadable input has only `explanation`. Only the server adds `path`."""

    path: str
    explanation: str
    next_step: str
    tumor_size: str
    notes: list[str]
    class_names: list[str]
    percentages: list[int]
    chart_title: str
    aspect_ratio: float
    orientation_labels: tuple[str, str] | None
    isolated_slice_indices: list[int]
    initial_slice_index: int
    brightness_gain: float
    slices: list[SliceDetails]


class Progress(TypedDict):
    """The worker's progress through a batch. `message` is empty while the worker is idle."""

    message: str
    completed_count: NotRequired[float]
    total_count: NotRequired[int]


class SessionState(TypedDict):
    """The input list and the skipped files. Only the server adds `progress` and `error_message`."""

    inputs: list[InputSummary]
    removed_ids: list[int]
    batch_start_id: int
    skipped_summary: str
    skipped_files: list[str]
    progress: NotRequired[Progress]
    error_message: NotRequired[str]
