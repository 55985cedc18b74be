"""The output of the data pipeline, from which the DataModule builds its loaders."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from endec.config import DataConfig
from endec.data.balancing import compute_sampling_weights
from endec.data.image_cache import ImageCache
from endec.data.segmentation.mask_cache import MaskCache, open_mask_cache
from endec.data.segmentation.mask_sampling import compute_mask_sampling_weights, subsample_volume_slices
from endec.data.sources.phantom import is_phantom_dataset

Fold = tuple[int, int]  # The index of the test fold, and the number of folds.


@dataclass(frozen=True)
class PreparedData:
    """Samples that are decoded, grouped, split and balanced.

    Attributes:
        config: The `data.*` settings.
        samples: Every discovered sample, with its split or its exclusion reason.
        image_cache: The decoded images, in the order of `samples`.
        classes: The class names, in the order of the network's outputs.
        targets: The class index of each sample, or -1 if its label is not in `classes`.
        has_predefined_test_split: Whether the dataset defines its own test split.
        stored_samples: `samples` with the groups that the run started with, which determine the sampling weights.
        messages: Sentences that tell the user how the samples were discovered.
    """

    config: DataConfig
    samples: pd.DataFrame
    image_cache: ImageCache
    classes: list[str]
    targets: np.ndarray
    has_predefined_test_split: bool
    stored_samples: pd.DataFrame
    messages: list[str]

    @property
    def is_synthetic(self) -> bool:
        """Whether the images are generated phantoms."""
        return self.config.source == "phantom" or is_phantom_dataset(self.samples.path)

    @cached_property
    def mask_cache(self) -> MaskCache:
        """The target masks, which are decoded on first access and shared by all datasets of a run."""
        return open_mask_cache(self.samples, self.image_cache.image_size)

    def get_split_indices(self, split: str) -> np.ndarray:
        """Return the row indices of the included samples of `split`."""
        return np.flatnonzero((self.samples.split == split) & (self.samples.exclusion_reason == ""))

    def get_validation_indices(self) -> np.ndarray:
        """Return the row indices to validate on.

        `balance=masks` subsamples them, because the slices of a few volumes would outnumber all other samples.
        """
        indices = self.get_split_indices("val")
        if self.config.balance == "masks":
            return indices[subsample_volume_slices(self.samples.iloc[indices])]
        return indices

    def compute_sampling_weights(self) -> np.ndarray | None:
        """Return each training sample's expected draw count per epoch, or None if each is drawn once."""
        training_samples = self.stored_samples.iloc[self.get_split_indices("train")]
        if self.config.balance == "groups":
            return compute_sampling_weights(training_samples)
        if self.config.balance == "masks":
            return compute_mask_sampling_weights(training_samples)
        return None

    def compute_class_frequencies(self) -> np.ndarray:
        """Return, for each class, a number that is proportional to its draw count per epoch."""
        counts = np.bincount(self.targets[self.get_split_indices("train")])
        if self.config.balance in ("oversample", "groups"):
            return np.ones_like(counts)
        return counts

    def compute_class_weights(self) -> list[float] | None:
        """Return inverse-frequency loss weights under `balance=weights`, and otherwise None."""
        if self.config.balance != "weights":
            return None
        frequencies = self.compute_class_frequencies()
        return (frequencies.mean() / frequencies).tolist()
