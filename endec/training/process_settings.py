"""The process-wide settings of training: Lightning's verbosity and OpenCV's thread count."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

import cv2
from lightning.pytorch.utilities.warnings import PossibleUserWarning

_LIGHTNING_LOGGER_NAMES = ("lightning.pytorch", "lightning.fabric")


def apply_training_process_settings() -> None:
    """Suppress Lightning's hints on workers and logging, and disable OpenCV's threads, which contend with torch's."""
    for name in _LIGHTNING_LOGGER_NAMES:
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", module=r"lightning\.", category=FutureWarning)
    cv2.setNumThreads(0)


@contextlib.contextmanager
def use_training_process_settings() -> Iterator[None]:
    """Apply `apply_training_process_settings` within the block, and then restore the previous settings."""
    previous_levels = {name: logging.getLogger(name).level for name in _LIGHTNING_LOGGER_NAMES}
    previous_thread_count = cv2.getNumThreads()
    try:
        with warnings.catch_warnings():
            apply_training_process_settings()
            yield
    finally:
        cv2.setNumThreads(previous_thread_count)
        for name, level in previous_levels.items():
            logging.getLogger(name).setLevel(level)
