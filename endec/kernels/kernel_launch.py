"""Launching of numba kernels on torch tensors. Importing this module imports numba."""

import threading
from collections.abc import Callable

import numba
import torch
from torch import Tensor

_launch_lock = threading.Lock()  # Not every numba threading layer supports concurrent callers.


def launch_kernel(kernel: Callable[..., None], thread_count: int, *tensors: Tensor) -> None:
    """Call `kernel(thread_count, *arrays)` with `tensors` as contiguous NumPy arrays.

    Output tensors must already be contiguous, or the kernel writes to a copy.
    """
    with _launch_lock:
        torch_thread_count = torch.get_num_threads()
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
        arrays = [tensor.detach().contiguous().numpy() for tensor in tensors]
        kernel(thread_count, *arrays)
        # numba's first launch resets the OpenMP runtime that it shares with torch.
        if torch.get_num_threads() != torch_thread_count:
            torch.set_num_threads(torch_thread_count)


def to_nhwc(x: Tensor) -> Tensor:
    """Return a view of `x` (N, C, H, W) with shape (N, H, W, C), which is contiguous if `x` is channels-last."""
    return x.permute(0, 2, 3, 1)
