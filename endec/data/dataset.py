"""The classification dataset, which returns entire batches from the image cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from endec.data.augment import AugmentationPipeline
from endec.data.augment.synthetic_lesions import add_lesions
from endec.data.batch import AnyBatch
from endec.data.prepared_data import PreparedData
from endec.data.sampler import BatchIndex

_LESION_RNG_STREAM = 1  # Appended to the batch's seed, so that lesions are independent of the other augmentations.


@dataclass
class BatchDataset(Dataset[AnyBatch]):
    """A dataset of `(images, targets)` batches, indexed by the row indices and the seed from a `BatchSampler`."""

    data: PreparedData
    floats: bool = False
    augment: AugmentationPipeline | None = None

    def __getitem__(self, batch_index: BatchIndex) -> AnyBatch:
        """Return the augmented (N, 1, H, W) images and the (N,) class indices of one batch."""
        indices, seed = batch_index
        images, targets = self._load_batch(indices, seed)
        if self.augment:
            images = self.augment(images, seed)
        return self._to_tensor(images), torch.from_numpy(targets)

    def _load_batch(self, indices: np.ndarray, seed: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Copy the (N, H, W) images and the targets at `indices`, and add synthetic lesions if configured."""
        images = self.data.image_cache.pixels[indices]
        targets = self.data.targets[indices]
        if self.augment and self.augment.config.lesions:
            rng = np.random.default_rng([*seed, _LESION_RNG_STREAM])
            add_lesions(images, targets, self.data.classes, self.augment.config.lesions, rng)
        return images, targets

    def _to_tensor(self, images: np.ndarray) -> Tensor:
        """Convert (N, H, W) uint8 images to a (N, 1, H, W) tensor, scaled to [0, 1] if `floats` is set."""
        tensor = torch.from_numpy(images)[:, None]
        return tensor / 255 if self.floats else tensor


@dataclass
class SizedDataset(Dataset[AnyBatch]):
    """A dataset of batches whose length is its number of samples, at which Lightning's Tuner stops its search."""

    batches: Dataset[Any]
    sample_count: int

    def __getitem__(self, batch_index: BatchIndex) -> AnyBatch:
        """Return one batch of the wrapped dataset."""
        return self.batches[batch_index]

    def __len__(self) -> int:
        """Return the number of samples."""
        return self.sample_count
