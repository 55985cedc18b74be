"""The number and the start method of DataLoader workers, chosen so that a script needs no `__main__` guard."""

import multiprocessing
import pickle
import sys
from multiprocessing.context import BaseContext, SpawnContext, SpawnProcess
from types import ModuleType

from endec.data.augment import AugmentationPipeline
from endec.runtime.parallel import get_cpu_count

_MAX_DEFAULT_WORKER_COUNT = 8
_MAIN_MODULE_NAME = "__main__"


class _NoMainProcess(SpawnProcess):
    """A spawned process that does not run the parent's main script."""

    def start(self) -> None:
        """Start the process while `__main__` is an empty module, as multiprocessing has no option to skip it."""
        main_module = sys.modules[_MAIN_MODULE_NAME]
        sys.modules[_MAIN_MODULE_NAME] = ModuleType(_MAIN_MODULE_NAME)
        try:
            super().start()
        finally:
            sys.modules[_MAIN_MODULE_NAME] = main_module


class _NoMainContext(SpawnContext):
    """The `spawn` start method with `_NoMainProcess`."""

    Process = _NoMainProcess


def select_worker_context(augment: AugmentationPipeline | None) -> BaseContext | None:
    """Return a context whose workers can apply `augment` without running the main script, or None if there is none."""
    if sys.platform == "linux":
        return multiprocessing.get_context("fork")  # Forked workers also do not import torch again.
    return _NoMainContext() if _is_importable_in_worker(augment) else None


def _is_importable_in_worker(augment: AugmentationPipeline | None) -> bool:
    """Return whether `augment` can be pickled, and refers to no class or function of the main script."""
    try:
        return _MAIN_MODULE_NAME.encode() not in pickle.dumps(augment)
    except pickle.PicklingError, AttributeError, TypeError:
        return False


def compute_default_worker_count(device_count: int) -> int:
    """Return the number of spare CPU cores for each of `device_count` GPUs, up to a limit."""
    spare_core_count = get_cpu_count() // device_count - 1
    return max(0, min(_MAX_DEFAULT_WORKER_COUNT, spare_core_count))
