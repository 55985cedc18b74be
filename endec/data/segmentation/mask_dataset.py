"""Batches of images with masks, for training the segmentation head."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from endec.config import AugmentConfig
from endec.data.augment import AugmentationPipeline
from endec.data.batch import Batch
from endec.data.exclusion import ExclusionReason
from endec.data.prepared_data import PreparedData
from endec.data.sampler import BatchIndex
from endec.data.segmentation.acquisition_transforms import (
    crop_patch,
    invert_brain_contrast,
    simulate_contrast_agent,
    simulate_low_resolution,
    zoom_out,
)
from endec.data.segmentation.image_operations import ImageMaskPair, binarize_mask
from endec.data.segmentation.mask_transforms import (
    add_edema,
    mirror_hemisphere,
    paste_tumor,
    randomize_tumor_intensity,
    shrink_tumor,
)
from endec.labels import NORMAL, get_normal_index

# A pituitary tumor has a fixed location on the midline, so it is never pasted elsewhere or removed by mirroring.
_PITUITARY = "pituitary"
# The other mirrored images keep their tumor, so that symmetry is not a shortcut for the normal class.
_MIRROR_HEALTHY_PROBABILITY = 0.8
# Every tumor image without a mask is resized to the patch size instead of cropped, so some normal images must be too.
_NORMAL_RESIZE_PROBABILITY = 0.25
_PASTED_INTENSITY_PROBABILITY_FACTOR = 2
_RNG_STREAM = 1  # appended to the batch seed, for a generator that is independent of the albumentations pipeline's


@dataclass
class _Sample:
    """One element of a batch, which the transforms modify in place."""

    row_index: int
    image: np.ndarray
    mask: np.ndarray
    target: int
    has_mask: bool
    has_original_intensity: bool = True


@dataclass
class MaskDataset(Dataset[Batch]):
    """A dataset that maps row indices and a seed to a `Batch` with masks.

    Attributes:
        data: The split samples with their image and mask caches.
        floats: Whether images are floats in [0, 1] instead of uint8.
        augment: The training augmentation, whose config also sets the probabilities of the mask-based transforms.
    """

    data: PreparedData
    floats: bool = False
    augment: AugmentationPipeline | None = None

    def __getitem__(self, batch_index: BatchIndex) -> Batch:
        """Load and augment one batch, with images of shape (N, 1, H, W) and masks of shape (N, H, W)."""
        row_indices, seed = batch_index
        samples = [self._load_sample(row_index) for row_index in row_indices]
        if self.augment:
            self._augment_samples(samples, self.augment, seed)
        images = torch.from_numpy(np.stack([sample.image for sample in samples]))[:, None]
        return Batch(
            images=images / 255 if self.floats else images,
            targets=torch.tensor([sample.target for sample in samples]),
            masks=torch.from_numpy(np.stack([sample.mask for sample in samples])),
            has_mask=torch.tensor([sample.has_mask for sample in samples]),
            has_original_intensity=torch.tensor([sample.has_original_intensity for sample in samples]),
        )

    @cached_property
    def _normal_index(self) -> int | None:
        """The index of the class `normal`, or None if the data has no such class."""
        return get_normal_index(self.data.classes)

    @cached_property
    def _donor_indices(self) -> np.ndarray:
        """The indices of the training rows whose tumors can be pasted."""
        train_indices = self.data.get_split_indices("train")
        is_movable_tumor = ~self.data.samples.label[train_indices].isin([NORMAL, _PITUITARY])
        return train_indices[self.data.mask_cache.has_mask[train_indices] & is_movable_tumor]

    @cached_property
    def _is_volume_slice(self) -> np.ndarray:
        """A boolean for each row that is true for a slice of a volume."""
        return self.data.samples["slice"].notna().to_numpy()

    @cached_property
    def _vertex_indices_by_path(self) -> dict[str, np.ndarray]:
        """The row indices of each volume's non-blank slices with little foreground.

        These slices are not evaluated, but a network that was not trained on them mistakes them for round tumors.
        """
        samples = self.data.samples
        is_background = samples.exclusion_reason == ExclusionReason.BACKGROUND_SLICE
        vertex_slices = samples[is_background & ~self.data.image_cache.metadata.blank.to_numpy()]
        return {str(path): indices.to_numpy() for path, indices in vertex_slices.groupby("path").groups.items()}

    def _load_pair(self, row_index: int) -> ImageMaskPair:
        """Copy the image and the mask of a row from the caches."""
        image = np.array(self.data.image_cache.pixels[row_index])
        mask = np.array(self.data.mask_cache.pixels[row_index])
        return ImageMaskPair(image, mask)

    def _load_sample(self, row_index: int) -> _Sample:
        """Load the unaugmented sample of a row."""
        image, mask = self._load_pair(row_index)
        target = int(self.data.targets[row_index])
        return _Sample(row_index, image, mask, target, has_mask=bool(self.data.mask_cache.has_mask[row_index]))

    def _augment_samples(self, samples: list[_Sample], pipeline: AugmentationPipeline, seed: Sequence[int]) -> None:
        """Apply the mask-based transforms, then `pipeline`, then the patch extraction."""
        config = pipeline.config
        rng = np.random.default_rng([*seed, _RNG_STREAM])
        for sample in samples:
            self._apply_mask_transforms(sample, config, rng)
        pairs = pipeline.apply_with_masks(
            [sample.image for sample in samples], [sample.mask for sample in samples], seed
        )
        for sample, pair in zip(samples, pairs, strict=True):
            sample.image, sample.mask = pair
            if config.patch:
                self._extract_patch(sample, config.patch, rng)
            self._relabel_empty_mask(sample)

    def _apply_mask_transforms(self, sample: _Sample, config: AugmentConfig, rng: np.random.Generator) -> None:
        """Apply each transform to `sample` with its probability in `config`."""
        if self._is_normal(sample):
            vertex_indices = self._vertex_indices_by_path.get(self.data.samples.path.iat[sample.row_index])
            if vertex_indices is not None and rng.random() < config.crown:
                sample.image = self._load_pair(int(rng.choice(vertex_indices))).image
                return

        self._maybe_remove_tumor(sample, config, rng)
        intensity_probability = config.recolour
        if self._is_normal(sample):
            self._maybe_change_contrast(sample, config, rng)
            is_pasted = self._maybe_paste_tumor(sample, config, rng)
            if is_pasted:
                intensity_probability *= _PASTED_INTENSITY_PROBABILITY_FACTOR

        if sample.mask.any() and not self._is_pituitary(sample) and rng.random() < intensity_probability:
            sample.image = randomize_tumor_intensity(sample.image, sample.mask, rng)
            sample.has_original_intensity = False
            if config.oedema and rng.random() < config.oedema:
                sample.image, sample.mask = add_edema(sample.image, sample.mask, rng)

        if self._is_volume_slice[sample.row_index] and rng.random() < config.narrow:
            sample.image, sample.mask = zoom_out(sample.image, sample.mask, rng)
        elif rng.random() < config.coarsen:
            sample.image = simulate_low_resolution(sample.image, rng)

    def _maybe_remove_tumor(self, sample: _Sample, config: AugmentConfig, rng: np.random.Generator) -> None:
        """Randomly shrink a pituitary tumor, or mirror a hemisphere of an image with any other tumor."""
        if self._normal_index is None or not binarize_mask(sample.mask).any():
            return
        if self._is_pituitary(sample):
            if rng.random() < config.shrink:
                sample.image = shrink_tumor(sample.image, sample.mask, rng)
                sample.mask = np.zeros_like(sample.mask)
                sample.target = self._normal_index
        elif rng.random() < config.halves:
            keep_tumor = rng.random() >= _MIRROR_HEALTHY_PROBABILITY
            mirrored_pair = mirror_hemisphere(sample.image, sample.mask, keep_tumor=keep_tumor)
            if mirrored_pair is None:
                return
            sample.image, sample.mask = mirrored_pair
            if not keep_tumor:
                sample.target = self._normal_index

    def _maybe_change_contrast(self, sample: _Sample, config: AugmentConfig, rng: np.random.Generator) -> None:
        """Randomly simulate T2 contrast or, for a slice of a volume, a contrast agent."""
        if rng.random() < config.invert:
            sample.image = invert_brain_contrast(sample.image, rng)
        elif self._is_volume_slice[sample.row_index] and rng.random() < config.enhance:
            sample.image = simulate_contrast_agent(sample.image, rng)

    def _maybe_paste_tumor(self, sample: _Sample, config: AugmentConfig, rng: np.random.Generator) -> bool:
        """Randomly paste the tumor of a training image into `sample`, and return whether one was pasted."""
        if not len(self._donor_indices) or rng.random() >= config.paste:
            return False
        donor_index = rng.choice(self._donor_indices)
        pasted_pair = paste_tumor(sample.image, self._load_pair(donor_index), rng)
        if pasted_pair is None:
            return False
        sample.image, sample.mask = pasted_pair
        sample.target = int(self.data.targets[donor_index])
        return True

    def _extract_patch(self, sample: _Sample, patch_size: int, rng: np.random.Generator) -> None:
        """Crop `sample` to `patch_size`, or resize it if it has no mask that could locate its tumor."""
        if not sample.has_mask or (self._is_normal(sample) and rng.random() < _NORMAL_RESIZE_PROBABILITY):
            sample.image = cv2.resize(sample.image, (patch_size, patch_size), interpolation=cv2.INTER_AREA)
            sample.mask = cv2.resize(sample.mask, (patch_size, patch_size), interpolation=cv2.INTER_AREA)
        else:
            sample.image, sample.mask = crop_patch(sample.image, sample.mask, patch_size, rng)

    def _relabel_empty_mask(self, sample: _Sample) -> None:
        """Label `sample` as normal if a crop or a shift has removed its entire tumor."""
        if sample.has_mask and self._normal_index is not None and not binarize_mask(sample.mask).any():
            sample.target = self._normal_index
            sample.mask = np.zeros_like(sample.mask)

    def _is_normal(self, sample: _Sample) -> bool:
        """Return whether the current target of `sample` is the class `normal`."""
        return sample.target == self._normal_index

    def _is_pituitary(self, sample: _Sample) -> bool:
        """Return whether the current target of `sample` is the class `pituitary`."""
        return self.data.classes[sample.target] == _PITUITARY
