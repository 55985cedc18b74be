"""Compilation of multithreaded numba kernels, with fallbacks for restricted platforms."""

import contextlib
import logging
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache

logger = logging.getLogger(__name__)

if sys.platform != "linux" and numba.config.THREADING_LAYER == "default":
    # On these platforms numba may load a second OpenMP runtime beside torch's, which crashes. `workqueue` is safe.
    numba.config.THREADING_LAYER = "workqueue"


class _BestEffortCache(FunctionCache):
    """numba's disk cache, in which an unreadable entry is a cache miss and a failed write is ignored."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached kernel for the signature `sig`, or None if it must be compiled."""
        try:
            return super().load_overload(sig, target_context)
        except Exception as error:  # Unpickling a corrupt file can raise any exception.
            logger.debug("Cannot read numba's cache in %s: %r", self.cache_path, error)
            with contextlib.suppress(OSError):
                self.flush()  # Replaces the index, so that the compiled kernel can be saved.
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Save the compiled kernel `data` for the signature `sig`, if the cache is writable."""
        try:
            super().save_overload(sig, data)
        except Exception as error:  # Saving also reads the index, which may still be corrupt.
            logger.debug("Cannot write numba's cache in %s: %r", self.cache_path, error)


def compile_parallel(function: Callable[..., None]) -> Any:
    """Wrap `function` as a parallel numba kernel that compiles on its first call and is cached on disk if possible."""
    kernel = numba.njit(parallel=True, nogil=True)(function)
    # numba raises RuntimeError if no cache directory is writable. Every process then compiles the kernel.
    with contextlib.suppress(RuntimeError, OSError):
        # `cache=True` sets this attribute, and accepts no other class. If numba renames it, kernels are not cached.
        kernel._cache = _BestEffortCache(function)
    return kernel
