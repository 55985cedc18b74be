"""Measure the host work that would bound training on a fast GPU, on a CPU and beside standard Lightning.

The network is replaced by one with EnDeC's parameters and almost no arithmetic. What remains of a step is Lightning's
loop, the loss, the metrics, the L2 penalty, the callbacks and the optimizer's Python code.
"""

import argparse
import contextlib
import io
import itertools
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torchmetrics import MetricCollection, classification

from benchmarks.baselines.lightning_speed import ImageFileDataset
from benchmarks.baselines.workload import BATCH_SIZE
from benchmarks.result_files import save_result
from benchmarks.speed.benchmark_inputs import write_subset_manifest
from benchmarks.speed.interleaving import BenchmarkCases, Measurements, run_interleaved
from endec.config import Config, validate_config
from endec.data.module import ScanDataModule
from endec.models import EnDeC
from endec.nets.endec import EnDeCNet
from endec.training.checkpointer import Checkpointer
from endec.training.process_settings import use_training_process_settings
from endec.training.trainer_factory import create_trainer

_CLASS_COUNT = 4
_STEP_COUNT = 268  # The batches of an epoch of Crystal Clean's default split.
_VALIDATION_STEP_COUNT = 9
_EPOCH_COUNT = 5
_LOADER_IMAGE_COUNTS = {"train": 1280, "val": 32, "test": 32}
_OPTIMIZERS = {"adam": torch.optim.Adam, "adamax": torch.optim.Adamax}


class HostOnlyNet(EnDeCNet):
    """EnDeC's 14 parameters, reduced to four values each, whose sum is the logits."""

    def __init__(self) -> None:
        super().__init__()
        self.options = {}
        for layer in self.children():
            layer.weight = nn.Parameter(torch.zeros(_CLASS_COUNT))
            layer.bias = nn.Parameter(torch.zeros(_CLASS_COUNT))
        self._all_parameters = list(self.parameters())
        # So that the checkpoints are as large as EnDeC's: weights in the first, and two more moments in the second.
        self.register_buffer("checkpoint_padding", torch.zeros(sum(map(torch.numel, EnDeCNet().parameters())) * 2))

    def forward(self, x: Tensor) -> Tensor:
        """Return logits that depend on every parameter."""
        return torch.stack(self._all_parameters).sum(0) + x[:, 0, 0]


class TimedBatches:
    """A training loader that records when each epoch's first and last batches are requested."""

    def __init__(self, batch_count: int) -> None:
        targets = torch.arange(BATCH_SIZE) % _CLASS_COUNT
        self.batches = [(torch.rand(BATCH_SIZE, 1, 1, _CLASS_COUNT), targets) for _ in range(batch_count)]
        self.first_batch_times: list[float] = []
        self.last_batch_times: list[float] = []

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Any:
        self.first_batch_times.append(time.perf_counter())
        yield from self.batches[:-1]
        self.last_batch_times.append(time.perf_counter())
        yield self.batches[-1]


class BaselineModule(LightningModule):
    """A minimal LightningModule. With `has_metrics`, it logs the loss and endec's metrics through torchmetrics."""

    def __init__(self, optimizer_name: str, has_metrics: bool) -> None:
        super().__init__()
        self.network = HostOnlyNet()
        self.optimizer_name = optimizer_name
        names = ("Accuracy", "Precision", "Recall", "F1Score", "Specificity", "AUROC")
        metrics = [getattr(classification, f"Multiclass{name}")(_CLASS_COUNT, validate_args=False) for name in names]
        self.metrics = MetricCollection(metrics) if has_metrics else None

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """Compute the cross-entropy loss."""
        images, targets = batch
        logits = self.network(images)
        loss = F.cross_entropy(logits, targets)
        if self.metrics is not None:
            self.metrics.update(logits.detach().softmax(1), targets)
            self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=BATCH_SIZE)
        return loss

    def on_train_epoch_end(self) -> None:
        """Log the epoch's metrics."""
        if self.metrics is not None:
            self.log_dict(self.metrics.compute())
            self.metrics.reset()

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        """Log the validation loss."""
        images, targets = batch
        self.log("val_loss", F.cross_entropy(self.network(images), targets))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Create the optimizer with the implementation that torch selects on CUDA."""
        return _OPTIMIZERS[self.optimizer_name](self.parameters(), foreach=True)


def time_fit(trainer: Trainer, module: LightningModule) -> Measurements:
    """Return the median microseconds of a step, and milliseconds from an epoch's last batch to the next one's first."""
    loader = TimedBatches(_STEP_COUNT)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        trainer.fit(module, loader, TimedBatches(_VALIDATION_STEP_COUNT))
    starts = loader.first_batch_times[1:]  # The first epoch is a warmup.
    ends = loader.last_batch_times[1:]
    step_seconds = [(end - start) / (_STEP_COUNT - 1) for start, end in zip(starts, ends, strict=True)]
    epoch_end_seconds = [start - end for start, end in zip(starts[1:], ends, strict=False)]
    return {
        "step_us": 1e6 * statistics.median(step_seconds),
        "epoch_end_ms": 1e3 * statistics.median(epoch_end_seconds),
    }


def benchmark_endec(optimizer_name: str) -> Measurements:
    """Time endec's LightningModule in the Trainer of `endec.train`, with TensorBoard and both checkpoints."""
    trainer_config = {"max_epochs": _EPOCH_COUNT, "accelerator": "cpu", "precision": "32-true"}
    config = validate_config(Config, {"optimizer": {"name": optimizer_name}, "trainer": trainer_config})
    module = EnDeC(optimizer=optimizer_name)
    module.net = HostOnlyNet()
    with tempfile.TemporaryDirectory() as directory:
        checkpointer = Checkpointer(Path(directory, "checkpoints"), patience=None, epoch_selection="best")
        return time_fit(create_trainer(config, Path(directory), checkpointer), module)


def benchmark_lightning(optimizer_name: str, *, has_metrics: bool = False, **trainer_options: Any) -> Measurements:
    """Time the baseline in a Trainer with its default logger, checkpoint and progress bar, unless options differ."""
    with tempfile.TemporaryDirectory() as directory:
        trainer = Trainer(max_epochs=_EPOCH_COUNT, accelerator="cpu", default_root_dir=directory, **trainer_options)
        return time_fit(trainer, BaselineModule(optimizer_name, has_metrics))


def benchmark_loader(loader: Any) -> Measurements:
    """Return the images per second that one process loads and augments."""
    start_time = time.perf_counter()
    image_count = sum(len(images) for images, _ in loader)
    return {"images_per_second": image_count / (time.perf_counter() - start_time)}


def build_step_cases() -> BenchmarkCases:
    """Build the cases of each optimizer."""
    disabled = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    benchmarks = {
        "endec": benchmark_endec,
        "Lightning with torchmetrics": partial(benchmark_lightning, has_metrics=True),
        "Lightning without metrics": benchmark_lightning,
        "Lightning without metrics, logger or callbacks": partial(benchmark_lightning, **disabled),
    }
    return {
        f"{name}, {optimizer_name}": partial(benchmarks[name], optimizer_name)
        for optimizer_name, name in itertools.product(_OPTIMIZERS, benchmarks)
    }


def build_loader_cases(manifest_path: Path) -> BenchmarkCases:
    """Build the cases that load the same training images."""
    data_module = ScanDataModule("manifest", manifest_path, balance="none", workers=0)
    data_module.setup()
    baseline_loader = torch.utils.data.DataLoader(ImageFileDataset(str(manifest_path), "train"), BATCH_SIZE)
    return {
        "endec": partial(benchmark_loader, data_module.train_dataloader()),
        "DataLoader with torchvision": partial(benchmark_loader, baseline_loader),
    }


def main() -> None:
    """Run the benchmark on one thread and save `host_time.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="CRYSTAL_CLEAN")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory, use_training_process_settings():
        steps = run_interleaved(build_step_cases(), args.rounds)
        manifest_path = Path(directory, "images.csv")
        write_subset_manifest(args.root, _LOADER_IMAGE_COUNTS, manifest_path)
        loaders = run_interleaved(build_loader_cases(manifest_path), args.rounds)
    save_result("host_time", {"rounds": args.rounds, "steps": steps, "loaders": loaders})


if __name__ == "__main__":
    main()
