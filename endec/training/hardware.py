"""Selection of the Trainer's devices, precision, strategy and compile mode for the available hardware."""

import os
from importlib.util import find_spec
from typing import Any

import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy

from endec.config import TrainerConfig
from endec.errors import InvalidValueError
from endec.runtime import console
from endec.runtime.allocator import disable_malloc_trim
from endec.runtime.devices import select_device
from endec.training import cluster
from endec.training.process_settings import apply_training_process_settings

_MIN_BFLOAT16_CAPABILITY = (8, 0)
_MIN_TRITON_CAPABILITY = (7, 0)


class SpawnedDDPStrategy(DDPStrategy):
    """A DDP strategy that spawns its processes and gives them the process-wide settings of their parent.

    Lightning's default launcher reruns the command, which would run an entire sweep in each child process.
    """

    def __init__(self) -> None:
        super().__init__(start_method="spawn")
        self._log_level = console.PACKAGE_LOGGER.level

    def setup_environment(self) -> None:
        """Configure the spawned process before it joins the process group."""
        console.enable_console_logging(self._log_level)
        apply_training_process_settings()
        disable_malloc_trim()
        super().setup_environment()


def build_hardware_arguments(config: TrainerConfig) -> dict[str, Any]:
    """Build the Trainer's arguments for the accelerator, precision, devices, strategy and cluster environment."""
    root_device = _select_root_device(config)
    node_count = config.num_nodes
    devices = config.devices
    strategy: str | DDPStrategy = "auto"
    if cluster.is_launched_externally():
        topology = cluster.get_cluster_topology()
        node_count = topology.node_count
        strategy = "ddp"
        if devices in (1, "auto"):
            devices = topology.processes_per_node
    elif node_count > 1:
        raise InvalidValueError(
            f"trainer.num_nodes={node_count} requires a launcher. Run the command with torchrun or srun."
        )
    elif not _is_single_device(devices):
        strategy = SpawnedDDPStrategy()
    return {
        "accelerator": root_device.type,
        "precision": _resolve_precision(config.precision, root_device),
        "num_nodes": node_count,
        "devices": devices,
        "strategy": strategy,
        "plugins": [_create_cluster_environment()],
    }


def resolve_compile_mode(requested_mode: str | None, device: torch.device, accumulates_gradients: bool) -> str | None:
    """Return the torch.compile mode, or None for no compilation. `auto` selects CUDA graphs where they work."""
    if requested_mode != "auto":
        return requested_mode
    if device.type != "cuda" or not find_spec("triton"):
        return None
    if torch.cuda.get_device_capability(device) < _MIN_TRITON_CAPABILITY:
        return None
    # Replaying a CUDA graph overwrites the accumulated gradients.
    return "default" if accumulates_gradients else "reduce-overhead"


def _is_single_device(devices: int | str | list[int]) -> bool:
    """Return whether `trainer.devices` specifies exactly one device."""
    return len(devices) == 1 if isinstance(devices, list) else devices == 1


def _select_root_device(config: TrainerConfig) -> torch.device:
    """Select and probe the first device, so that a GPU that torch cannot use is detected before training."""
    gpu_index = config.devices[0] if isinstance(config.devices, list) and config.devices else 0
    if config.accelerator == "auto":
        return select_device(None, default_gpu_index=gpu_index)
    if config.accelerator in ("cuda", "gpu"):
        return select_device(f"cuda:{gpu_index}")
    return select_device(config.accelerator)


def _has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulated bfloat16 is slower than float32."""
    if device.type == "cpu":
        from endec.kernels.cpu_features import HAS_BFLOAT16  # Imported lazily, because it loads numba.

        return HAS_BFLOAT16
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _MIN_BFLOAT16_CAPABILITY


def _resolve_precision(requested_precision: str | int, device: torch.device) -> str | int:
    """Convert the precisions `auto` and `mixed` to the Lightning precision that suits `device`."""
    if requested_precision not in ("auto", "mixed"):
        return requested_precision
    if device.type == "cpu":
        return "bf16-mixed" if _has_native_bfloat16(device) else "32-true"
    if requested_precision == "auto":
        return "32-true"
    return "bf16-mixed" if _has_native_bfloat16(device) else "16-mixed"


def _create_cluster_environment() -> ClusterEnvironment:
    """Create the Lightning environment of the launcher that started this process."""
    if not cluster.is_launched_externally():
        # Under sbatch without srun, Lightning would otherwise wait for processes that are never started.
        return LightningEnvironment()
    if cluster.is_torchrun_process():
        return TorchElasticEnvironment()
    # Lightning rejects `srun -n` without this variable.
    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(cluster.get_cluster_topology().processes_per_node))
    return SLURMEnvironment(auto_requeue=False)
