"""A pool of reusable memory for the kernels' outputs and workspaces.

The allocator returns buffers of this size to the operating system, and the page faults of allocating them again at
every step cost as much as the arithmetic. Unlike tuning the allocator, a pool changes no process-wide setting.
"""

import math
import threading
import weakref
from collections import deque

import numpy as np
import numpy.typing as npt
import torch

_CACHE_LINE_BYTES = 64
_MAX_FREE_BUFFERS = 24
_MAX_OVERSIZE_FACTOR = 2

_free_buffers: deque[np.ndarray] = deque(maxlen=_MAX_FREE_BUFFERS)
_pool_lock = threading.Lock()


def allocate_channels_last(shape: tuple[int, int, int, int], dtype: npt.DTypeLike = np.float32) -> torch.Tensor:
    """Allocate an uninitialized channels-last tensor of shape (N, C, H, W).

    Its memory returns to the pool when the tensor and all its views have been released.
    """
    batch_size, channels, height, width = shape
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = _acquire_buffer(byte_count)
    array = buffer[:byte_count].view(dtype).reshape(batch_size, height, width, channels).transpose(0, 3, 1, 2)
    weakref.finalize(array, _free_buffers.append, buffer)
    return torch.from_numpy(array)


def allocate_workspace(thread_count: int, size: int) -> torch.Tensor:
    """Allocate an uninitialized float32 tensor of shape (thread_count, size) from the pool."""
    return allocate_channels_last((thread_count, size, 1, 1))[..., 0, 0]


def _acquire_buffer(byte_count: int) -> np.ndarray:
    """Return a cache-aligned uint8 buffer of at least `byte_count` bytes, reusing a free one if possible."""
    with _pool_lock:
        for _ in range(len(_free_buffers)):
            buffer = _free_buffers.popleft()
            if byte_count <= buffer.size <= _MAX_OVERSIZE_FACTOR * byte_count:
                return buffer
            _free_buffers.append(buffer)
    buffer = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)  # NumPy requests huge pages, and torch does not.
    alignment_offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[alignment_offset : alignment_offset + byte_count]
