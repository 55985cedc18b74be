"""Decompression of DICOM pixel data in a worker process, because the codecs call abort() on some corrupt files.

This file is also the script that the worker runs. It imports nothing from endec, so that it works with any
installation method.
"""

import atexit
import contextlib
import functools
import io
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

import numpy as np

_WORKER_LOCK = threading.Lock()
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2
_IMPORT_LOCK = threading.Lock()
_PYTHON_2_MODULE_NAMES = ("dl", "DLFCN")


@functools.cache
def import_pydicom() -> Any:
    """Import pydicom while the modules `dl` and `DLFCN` are hidden.

    pydicom imports python-gdcm, which looks for these Python 2 modules and fails if it finds the user's `dl/` directory
    or `dl.py` instead.
    """
    with _IMPORT_LOCK:
        user_modules = {name: sys.modules[name] for name in _PYTHON_2_MODULE_NAMES if name in sys.modules}
        sys.modules.update(dict.fromkeys(_PYTHON_2_MODULE_NAMES))  # type: ignore[arg-type]  # None raises ImportError
        try:
            import pydicom
        finally:
            for name in _PYTHON_2_MODULE_NAMES:
                del sys.modules[name]
            sys.modules.update(user_modules)
    return pydicom


@functools.cache
def _get_worker(parent_process_id: int) -> Any:
    """Return the worker of the process `parent_process_id`, so that forked data loader processes do not share one."""
    worker = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    atexit.register(_stop_worker, worker)
    return worker


def _stop_worker(worker: Any) -> None:
    """Kill `worker`, close its pipes and wait for it to exit."""
    with contextlib.suppress(OSError), worker:
        worker.kill()


def decompress_pixel_data(content: bytes) -> np.ndarray:
    """Decode the pixel array of the DICOM file `content` in the worker, or raise `ValueError`."""
    with _WORKER_LOCK:
        worker = _get_worker(os.getpid())
        try:
            pickle.dump(content, worker.stdin)
            worker.stdin.flush()
            response = pickle.load(worker.stdout)
        except BaseException as error:  # a KeyboardInterrupt also leaves the pipes in an unknown state
            _stop_worker(worker)
            _get_worker.cache_clear()
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise ValueError("the compressed pixel data is corrupt or does not match the header") from error
            raise
    if isinstance(response, str):
        raise ValueError(response)
    return response


def _serve_requests() -> None:
    """Respond to each pickled file on stdin with its pixel array or an error message, until stdin is closed."""
    pydicom = import_pydicom()
    response_pipe = os.fdopen(os.dup(_STDOUT_DESCRIPTOR), "wb")
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)  # output from a codec must not corrupt the responses
    while True:
        content = pickle.load(sys.stdin.buffer)
        response: np.ndarray | str
        try:
            response = pydicom.dcmread(io.BytesIO(content), force=True).pixel_array
        except Exception as error:
            response = str(error)
        pickle.dump(response, response_pipe)
        response_pipe.flush()


if __name__ == "__main__":
    _serve_requests()
