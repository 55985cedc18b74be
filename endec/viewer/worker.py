"""Background inference for the served viewer."""

import contextlib
import importlib
import logging
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from endec.inference.classifier import BATCH_SIZE, Classifier
from endec.inference.input_prediction import InputPrediction
from endec.inference.inputs import InputSlice, discover_prediction_inputs, load_slices, name_input_sources
from endec.inference.prediction import Prediction, Status
from endec.io.archives import close_archives
from endec.io.discovery import InputSource
from endec.viewer.payloads import Progress, SessionState
from endec.viewer.session import ViewerSession

logger = logging.getLogger(__name__)

_PRELOADED_MODULES = ("nibabel", "pydicom", "scipy.ndimage")


class InferenceWorker:
    """A queue of input batches, and the only thread that uses the model.

    Each input is a separate task on that thread, so requests for heatmaps run between two inputs.
    """

    def __init__(self, classifier: Classifier) -> None:
        self.session = ViewerSession(classifier)
        self._model_executor = ThreadPoolExecutor(max_workers=1)
        self._batch_executor = ThreadPoolExecutor(max_workers=1)
        self._batch_futures: list[Future[None]] = []
        self._shutdown_event = threading.Event()
        self._progress: Progress | None = None
        self._error_message = ""

    def submit[T](self, function: Callable[..., T], *args: Any) -> Future[T]:
        """Schedule `function(*args)` on the model's thread."""
        return self._model_executor.submit(function, *args)

    def warm_up(self) -> None:
        """Load the fused kernels and the lazily imported libraries, which would delay the first upload by seconds."""
        classifier = self.session.classifier
        blank_image = np.zeros((classifier.size, classifier.size), np.uint8)
        self.submit(list, classifier.stream([blank_image] * BATCH_SIZE))
        for module_name in _PRELOADED_MODULES:
            self.submit(importlib.import_module, module_name)

    def enqueue_paths(
        self, paths: Sequence[str], base_directory: str | None = None, on_finished: Callable[[], None] | None = None
    ) -> None:
        """Queue the inputs under `paths` as one batch, and name them relative to `base_directory` if there is one.

        `on_finished` is called afterward, also after an error.
        """
        self._error_message = ""
        future = self._batch_executor.submit(self._process_batch, paths, base_directory, on_finished)
        self._batch_futures.append(future)

    def enqueue_download(self, file_name: str) -> Future[bytes]:
        """Build a download after all queued batches, so that it lacks none of their inputs."""
        return self._batch_executor.submit(lambda: self.submit(self.session.build_download, file_name).result())

    def get_state(self, start_id: int) -> SessionState:
        """Return the session's state from `start_id` on, with the progress and the latest error."""
        # This is read before the session, so that an idle state always includes the last input.
        is_busy = not all(future.done() for future in self._batch_futures)
        state = self.session.get_state(start_id)
        if is_busy:
            state["progress"] = self._progress or Progress(message="Searching for images…")
        else:
            state["progress"] = Progress(message="")
        state["error_message"] = self._error_message
        return state

    def shutdown(self) -> None:
        """Wait for the current input, and cancel all other work."""
        self._shutdown_event.set()
        self._batch_executor.shutdown(cancel_futures=True)
        self._model_executor.shutdown(cancel_futures=True)

    def _process_batch(
        self, paths: Sequence[str], base_directory: str | None, on_finished: Callable[[], None] | None
    ) -> None:
        """Advance `_iter_batch_steps` on the model's thread until it is exhausted or the worker shuts down."""
        try:
            with contextlib.closing(self._iter_batch_steps(paths, base_directory)) as steps:
                has_more_steps = True
                while has_more_steps and not self._shutdown_event.is_set():
                    has_more_steps = self.submit(next, steps, False).result()
        except Exception as error:  # The page must report any error, and the server must keep running.
            self._error_message = f"Processing of these files failed: {error}"
            logger.error(self._error_message)
        finally:
            self._progress = None
            close_archives()
            if on_finished is not None:
                on_finished()

    def _iter_batch_steps(self, paths: Sequence[str], base_directory: str | None) -> Generator[bool]:
        """Add the inputs under `paths` to the session, and yield True after each one."""
        discovery = discover_prediction_inputs(paths)
        self.session.start_batch(discovery, [base_directory] if base_directory else paths)
        pending_paths = {source.path for source in discovery.inputs}
        slices = self._load_slices_with_progress(discovery.inputs)
        try:
            for input_prediction in self.session.classifier.classify_inputs(slices):
                self.session.add_input(input_prediction)
                pending_paths.discard(input_prediction.path)
                yield True
        except Exception as error:
            for path in sorted(pending_paths):
                self._add_failed_input(path, f"processing stopped at an error: {error}")
            raise

    def _add_failed_input(self, path: str, error_message: str) -> None:
        """Add an input that was not predicted as an error, so that the list and the tables do not omit it."""
        prediction = Prediction(InputSlice(path, error_message=error_message), Status.ERROR, note=error_message)
        self.session.add_input(InputPrediction.from_slice_predictions([prediction]))

    def _load_slices_with_progress(self, sources: list[InputSource]) -> Iterator[InputSlice]:
        """Yield the slices of `sources`, and update the progress for each."""
        input_indices = {source.path: index for index, source in enumerate(sources)}
        input_count = len(input_indices)

        def update_progress(path: str, completed_fraction: float) -> None:
            if path not in input_indices:  # An unreadable file of a series is no input of its own.
                return
            name = self.session.display_names.get_name(path)
            self._progress = Progress(
                message=f"Processing {name} ({input_indices[path] + 1:,} of {input_count:,})…",
                completed_count=input_indices[path] + completed_fraction,
                total_count=input_count,
            )

        update_progress(sources[0].path, 0)
        size = self.session.classifier.size
        for input_slice in load_slices(name_input_sources(sources), size, keep_original_pixels=True):
            slice_count = input_slice.geometry.shape[0] if input_slice.geometry else 1
            update_progress(input_slice.volume_path or input_slice.path, (input_slice.index or 0) / slice_count)
            yield input_slice
