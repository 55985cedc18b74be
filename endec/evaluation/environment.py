"""The library versions and hardware that metrics.json records."""

import platform
from importlib.metadata import version

import torch

from endec import __version__
from endec.evaluation.metrics_schema import HardwareInfo
from endec.runtime.parallel import get_cpu_count

_RECORDED_LIBRARIES = ("torch", "lightning", "torchmetrics", "albumentations", "numba", "numpy", "pillow")


def get_versions() -> dict[str, str]:
    """Return the versions of endec, Python and the libraries that affect the results."""
    library_versions = {name: version(name) for name in _RECORDED_LIBRARIES}
    return {"endec": __version__, "python": platform.python_version(), **library_versions}


def get_hardware_info() -> HardwareInfo:
    """Describe this machine. The GPU is named only if CUDA is initialized, so that a CPU run never accesses it."""
    return HardwareInfo(
        system=f"{platform.system()} {platform.machine()}",
        cpu=f"{platform.processor()} {torch.backends.cpu.get_cpu_capability()}".strip(),
        core_count=get_cpu_count(),
        thread_count=torch.get_num_threads(),
        gpu=torch.cuda.get_device_name() if torch.cuda.is_initialized() else None,
    )
