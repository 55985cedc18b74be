"""Selection of a device that the installed build of torch supports."""

import logging

import torch

from endec.errors import EndecError, InvalidValueError

logger = logging.getLogger(__name__)


def _probe_device(device: torch.device) -> str:
    """Run one operation on `device` and return the error message, or "" on success.

    A GPU can be visible although this build of torch has no kernels for its architecture.
    """
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().splitlines()[0]
    return ""


def _select_default_device(gpu_index: int) -> torch.device:
    """Return the CUDA device `gpu_index` if it is usable, otherwise the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    gpu = torch.device("cuda", gpu_index)
    error_message = _probe_device(gpu)
    if error_message:
        logger.warning("Using the CPU, because this build of torch cannot use the GPU: %s", error_message)
        return torch.device("cpu")
    return gpu


def select_device(requested_device: str | torch.device | None, *, default_gpu_index: int = 0) -> torch.device:
    """Validate `requested_device`, or select a usable CUDA device or the CPU if it is None."""
    if requested_device is None:
        return _select_default_device(default_gpu_index)
    try:
        device = torch.device(requested_device)
    except RuntimeError as error:
        raise InvalidValueError(
            f"{requested_device!r} is not a valid device. Use a name such as cpu, cuda, cuda:1 or mps."
        ) from error
    error_message = _probe_device(device)
    if error_message:
        raise EndecError(f"torch cannot use the device {device}: {error_message}")
    return device
