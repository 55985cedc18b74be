"""The image cache: every sample decoded once into memory-mapped files, with its fingerprint and its metadata."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd

from endec.data.cache_keys import compute_cache_key
from endec.data.duplicates.keypoints import INPUT_SIZE, THUMBNAIL_SIZE, compute_fingerprint
from endec.io.discovery import InputSource, is_large_input
from endec.io.image_data import SliceStack
from endec.io.intensity import resize_image
from endec.io.read_errors import UnreadableError
from endec.io.reader import read_image
from endec.io.series_files import find_listed_series, read_series_files
from endec.runtime.disk_cache import get_or_build_verified_entry
from endec.runtime.parallel import map_in_threads
from endec.runtime.progress import track
from endec.runtime.text import format_count

_CACHE_VERSION = 5  # Increment it whenever the same files would produce different contents.
_PIXELS_FILE_NAME = "pixels"
_FINGERPRINTS_FILE_NAME = "fingerprints"
_METADATA_FILE_NAME = "metadata.json"

_ID_COLUMNS = ("patient", "study", "series", "volume")
_METADATA_DEFAULTS = {
    "error": "",
    "format": "",
    "width": 0,
    "height": 0,
    "brightness": 0.0,
    "blank": False,
    "digest": "",
    "messages": (),
    **dict.fromkeys(_ID_COLUMNS),
}
_DIGEST_LENGTH = 16  # Hexadecimal digits.

# An image is blank if less than this fraction of its pixels differs from the median by more than this many levels.
_MAX_BLANK_OUTLIER_FRACTION = 0.002
_BLANK_TOLERANCE = 4


@dataclass(frozen=True)
class ImageCache:
    """Decoded images. Row i of `pixels`, `fingerprints` and `metadata` belongs to row i of the samples table."""

    directory: Path
    sample_count: int
    image_size: int

    @cached_property
    def pixels(self) -> np.ndarray:
        """The read-only uint8 images, of shape (N, image_size, image_size)."""
        return self._map_images(_PIXELS_FILE_NAME, self.image_size)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """The read-only uint8 thumbnails for duplicate detection, of shape (N, THUMBNAIL_SIZE, THUMBNAIL_SIZE)."""
        return self._map_images(_FINGERPRINTS_FILE_NAME, THUMBNAIL_SIZE)

    @cached_property
    def metadata(self) -> pd.DataFrame:
        """Each sample's metadata. Patients, studies, series and volumes are numbered in order of appearance."""
        columns = json.loads((self.directory / _METADATA_FILE_NAME).read_bytes())
        return pd.DataFrame(columns).astype(dict.fromkeys(_ID_COLUMNS, "Int64"))

    def summarize_messages(self, samples: pd.DataFrame) -> list[str]:
        """Describe each distinct message of the reader about `samples`, with its number of inputs and an example."""
        paths_by_message: dict[str, set[str]] = {}
        for path, messages in zip(samples.path, self.metadata.messages, strict=True):
            for message in messages:
                paths_by_message.setdefault(message, set()).add(path)
        return [
            f"{message[0].upper()}{message[1:]}: {format_count(len(paths), 'input')}, such as {min(paths)}."
            for message, paths in paths_by_message.items()
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the fields, so that another process maps the files instead of receiving a copy."""
        return ImageCache, (self.directory, self.sample_count, self.image_size)

    def _map_images(self, file_name: str, size: int) -> np.ndarray:
        """Map the file `file_name` as a read-only (N, size, size) uint8 array."""
        return np.asarray(np.memmap(self.directory / file_name, np.uint8, "r", shape=(self.sample_count, size, size)))


class _DecodeRequest(NamedTuple):
    """A file, and the row index and the slice index of each sample in it."""

    path: str
    samples: list[tuple[int, int | None]]


class _DecodeTask(NamedTuple):
    """The requests for the files of `series`, which are scaled together, or one request if that is None."""

    requests: list[_DecodeRequest]
    series: InputSource | None = None

    @property
    def is_large(self) -> bool:
        """Whether the task may need so much memory that it must run alone."""
        return self.series is not None or is_large_input(self.requests[0].path)


class _DecodedSample(NamedTuple):
    """One row of the cache. `pixels` and `fingerprint` are empty if `metadata` has an error."""

    row_index: int
    metadata: dict[str, Any]
    pixels: bytes = b""
    fingerprint: bytes = b""


def open_image_cache(samples: pd.DataFrame, image_size: int) -> ImageCache:
    """Decode `samples` at `image_size`, or reuse the cache entry if none of their files has changed."""
    samples_by_path: dict[str, list[tuple[int, int | None]]] = {}
    for row_index, (path, slice_index) in enumerate(zip(samples.path, samples["slice"], strict=True)):
        samples_by_path.setdefault(path, []).append((row_index, None if slice_index is pd.NA else int(slice_index)))
    requests = [_DecodeRequest(path, file_samples) for path, file_samples in samples_by_path.items()]

    key = compute_cache_key((_CACHE_VERSION, image_size, samples_by_path), samples_by_path)
    directory = get_or_build_verified_entry(
        f"pixels-{key}",
        partial(_build_entry, requests=requests, sample_count=len(samples), image_size=image_size),
        partial(_has_current_errors, requests=requests, image_size=image_size),
    )
    return ImageCache(directory, len(samples), image_size)


def _group_requests(requests: list[_DecodeRequest]) -> list[_DecodeTask]:
    """Create one task for the files of each DICOM series among `requests`, and one for each other request."""
    request_by_path = {request.path: request for request in requests}
    series_tasks = [
        _DecodeTask([request_by_path.pop(path) for path in series.file_paths], series)
        for series in find_listed_series(request_by_path)
    ]
    return [*(_DecodeTask([request]) for request in request_by_path.values()), *series_tasks]


def _build_entry(directory: Path, requests: list[_DecodeRequest], sample_count: int, image_size: int) -> None:
    """Decode `requests`, and write the pixels, the fingerprints and the metadata to `directory`."""
    metadata: dict[str, list[Any]] = {name: [default] * sample_count for name, default in _METADATA_DEFAULTS.items()}
    tasks = _group_requests(requests)
    # The files are written without a memory map, because a full disk kills a process that writes through one.
    with (
        open(directory / _PIXELS_FILE_NAME, "wb") as pixels_file,
        open(directory / _FINGERPRINTS_FILE_NAME, "wb") as fingerprints_file,
    ):
        results = map_in_threads(partial(_run_task, image_size=image_size), tasks, is_large=lambda task: task.is_large)
        for decoded_samples in track(results, "Reading images", len(tasks)):
            for sample in decoded_samples:
                _write_row(pixels_file, sample.row_index, sample.pixels, image_size**2)
                _write_row(fingerprints_file, sample.row_index, sample.fingerprint, THUMBNAIL_SIZE**2)
                for name, value in sample.metadata.items():
                    metadata[name][sample.row_index] = value

    # Identifiers are replaced by sequence numbers, because even a hash of a short ID can be reversed by enumeration.
    for name in _ID_COLUMNS:
        codes, _ = pd.factorize(np.array(metadata[name], object))
        metadata[name] = [None if code < 0 else code for code in codes.tolist()]
    (directory / _METADATA_FILE_NAME).write_text(json.dumps(metadata))


def _write_row(file: BinaryIO, row_index: int, content: bytes, row_length: int) -> None:
    """Write `content`, or zeros if it is empty, to row `row_index` of `file`."""
    offset = row_index * row_length
    if file.tell() != offset:
        file.seek(offset)
    file.write(content or bytes(row_length))


def _has_current_errors(directory: Path, requests: list[_DecodeRequest], image_size: int) -> bool:
    """Return whether every file that failed to decode still fails the same way. The cause may have been transient."""
    cached_errors = json.loads((directory / _METADATA_FILE_NAME).read_bytes())["error"]
    failed_requests = (
        request for request in requests if any(cached_errors[row_index] for row_index, _ in request.samples)
    )
    return all(
        sample.metadata.get("error", "") == cached_errors[sample.row_index]
        for request in failed_requests
        for sample in _decode_file(request, image_size)
    )


def _run_task(task: _DecodeTask, image_size: int) -> list[_DecodedSample]:
    """Decode the samples of the requests of `task`."""
    stack_by_path = {} if task.series is None else read_series_files(task.series)
    samples = [
        sample
        for request in task.requests
        for sample in _decode_file(request, image_size, stack_by_path.get(request.path))
    ]
    if task.series is not None and task.series.report.is_inferred:
        # No UID links these files, so they are identified as one volume, which keeps them in one split.
        for sample in samples:
            sample.metadata["volume"] = task.series.path
    return samples


def _decode_file(request: _DecodeRequest, image_size: int, stack: SliceStack | None = None) -> list[_DecodedSample]:
    """Extract each sample of `request` from `stack`, or if that is None, from one reading of its file."""
    try:
        stack = stack or read_image(request.path)
    except UnreadableError as error:
        return [_DecodedSample(row_index, {"error": error.reason}) for row_index, _ in request.samples]
    return [
        _extract_sample(request.path, stack, row_index, slice_index, image_size)
        for row_index, slice_index in request.samples
    ]


def _extract_sample(
    path: str, stack: SliceStack, row_index: int, slice_index: int | None, image_size: int
) -> _DecodedSample:
    """Resize and fingerprint one slice of `stack`, or return an error if `slice_index` does not select one."""
    slice_count, height, width = stack.slices.shape
    if slice_index is None and slice_count > 1:
        error_message = (
            f"a volume of {slice_count} slices requires one label per slice: list them in a manifest's `slice` column, "
            "or add a mask"
        )
        return _DecodedSample(row_index, {"error": error_message})
    slice_index = slice_index or 0
    if slice_index >= slice_count:
        return _DecodedSample(row_index, {"error": f"the slice index must be between 0 and {slice_count - 1}"})

    image = stack.slices[slice_index]
    # The metadata and the fingerprint are computed at a fixed size, so that they do not depend on `image_size`.
    reference_image = resize_image(image, INPUT_SIZE)
    pixels = reference_image if image_size == INPUT_SIZE else resize_image(image, image_size)
    metadata = {
        "format": stack.format,
        "width": width,
        "height": height,
        "brightness": float(reference_image[::4, ::4].mean()),
        "digest": compute_digest(reference_image),
        "messages": stack.messages,
        "blank": _is_blank(reference_image),
        "patient": stack.patient_hash or None,
        "study": stack.study_hash or None,
        "series": stack.series_hash or None,
        "volume": path if slice_count > 1 else None,
    }
    return _DecodedSample(row_index, metadata, pixels.tobytes(), compute_fingerprint(reference_image).tobytes())


def compute_digest(image: np.ndarray) -> str:
    """Compute the hash of the uint8 `image` (H, W) that split.csv stores."""
    return hashlib.sha256(resize_image(image, INPUT_SIZE).tobytes()).hexdigest()[:_DIGEST_LENGTH]


def _is_blank(image: np.ndarray) -> bool:
    """Return whether nearly all pixels of the uint8 `image` are close to its median."""
    subsampled = image[::2, ::2]
    histogram = np.bincount(subsampled.ravel()) / subsampled.size
    median = np.searchsorted(histogram.cumsum(), 0.5)
    is_outlier_level = np.abs(np.arange(len(histogram)) - median) > _BLANK_TOLERANCE
    return bool(histogram[is_outlier_level].sum() < _MAX_BLANK_OUTLIER_FRACTION)
