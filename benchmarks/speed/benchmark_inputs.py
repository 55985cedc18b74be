"""The input files that endec and the baselines share: a manifest of images and an ONNX model."""

from pathlib import Path

import torch

from benchmarks.baselines.workload import BATCH_SIZE, IMAGE_SIZE
from endec.data.exclusion import select_included
from endec.data.module import ScanDataModule


def write_subset_manifest(dataset_root: str, max_counts: dict[str, int], manifest_path: Path) -> dict[str, int]:
    """Write a manifest of at most `max_counts[split]` random images per default split, and return the actual counts."""
    data_module = ScanDataModule(root=dataset_root)
    data_module.setup()
    samples = select_included(data_module.samples).sample(frac=1, random_state=0)
    samples = samples[samples.groupby("split").cumcount() < samples.split.map(max_counts)]
    samples[["path", "label", "split"]].to_csv(manifest_path, index=False)
    return samples.split.value_counts().to_dict()


def export_onnx_model(network: torch.nn.Module, in_channels: int, onnx_path: Path) -> None:
    """Export `network` with a fixed batch size and the input name that `runtime_speed` expects."""
    example_input = torch.zeros(BATCH_SIZE, in_channels, IMAGE_SIZE, IMAGE_SIZE)
    torch.onnx.export(network, (example_input,), onnx_path, input_names=["x"], verbose=False)
