"""Measure the GPU training throughput of EnDeC with standard Lightning and a DataLoader."""

import argparse
import json
import os
import time

import lightning
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from benchmarks.baselines.torch_endec import build_model
from benchmarks.baselines.workload import BATCH_SIZE, IMAGE_SIZE, read_samples

_MAX_WORKERS = 8
_MAX_ROTATION_DEGREES = 72
_TIMED_EPOCHS = 2


class ImageFileDataset(Dataset):
    """One split of a manifest, decoded from the image files on every access."""

    def __init__(self, manifest_path: str, split: str) -> None:
        """Read the samples of `split`, and add augmentation if it is the training split."""
        self.samples = read_samples(manifest_path, split)
        transforms = [v2.Resize((IMAGE_SIZE, IMAGE_SIZE))]
        if split == "train":
            transforms += [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.RandomRotation(_MAX_ROTATION_DEGREES)]
        self.transform = v2.Compose([*transforms, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    def __len__(self) -> int:
        """Return the number of images."""
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        """Return a float image of shape (3, H, W) and its class index."""
        path, target = self.samples[index]
        return self.transform(Image.open(path).convert("RGB")), target


class BaselineModule(lightning.LightningModule):
    """A minimal LightningModule that records the end time of each epoch."""

    def __init__(self) -> None:
        """Build the network."""
        super().__init__()
        self.network = build_model()
        self.epoch_end_times: list[float] = []

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """Compute the cross-entropy loss."""
        images, targets = batch
        return F.cross_entropy(self.network(images), targets)

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        """Log the validation loss."""
        self.log("val_loss", self.training_step(batch))

    def on_train_epoch_end(self) -> None:
        """Record the time at which the GPU finishes the epoch."""
        torch.cuda.synchronize()
        self.epoch_end_times.append(time.perf_counter())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Create an Adam optimizer with default settings."""
        return torch.optim.Adam(self.parameters())


def create_loader(manifest_path: str, split: str) -> DataLoader:
    """Create a multiprocess DataLoader for `split`."""
    return DataLoader(
        ImageFileDataset(manifest_path, split),
        BATCH_SIZE,
        shuffle=split == "train",
        num_workers=min(_MAX_WORKERS, os.process_cpu_count() or 1),
        persistent_workers=True,
        pin_memory=True,
        multiprocessing_context="fork",
    )


def main() -> None:
    """Print the measurements as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    args = parser.parse_args()

    train_loader = create_loader(args.manifest, "train")
    module = BaselineModule()
    trainer = lightning.Trainer(
        max_epochs=1 + _TIMED_EPOCHS,  # The first epoch is a warmup.
        devices=1,
        precision="bf16-mixed",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, train_loader, create_loader(args.manifest, "val"))
    seconds = module.epoch_end_times[-1] - module.epoch_end_times[0]
    throughput = _TIMED_EPOCHS * len(train_loader.dataset) / seconds
    print(json.dumps({"epoch": throughput, "gpu": torch.cuda.get_device_name()}))


if __name__ == "__main__":
    main()
