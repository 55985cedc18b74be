"""The seeded albumentations pipeline that the `augment.*` settings define."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from endec.config import AugmentConfig, validate_config
from endec.data.augment.albumentations_import import A
from endec.data.augment.synthetic_lesions import map_lesion_types_to_targets
from endec.data.augment.transforms import RandomAffine, RandomIntensity
from endec.errors import InvalidValueError
from endec.runtime.imports import instantiate_targets, list_target_configs

# An interpretation of the Keras layers RandomFlip and RandomRotation in the EnDeC paper.
PAPER_AUGMENTATION: dict[str, Any] = {"mirror": True, "rotate": 36.0}

_TRANSFORM_CLASSES = (A.BasicTransform, A.BaseCompose)
_FLIP_PROBABILITY = 0.5
_PYTHON_SEED_BYTES = 8


class AugmentationPipeline:
    """The built-in transforms that the `augment.*` settings enable, followed by custom albumentations transforms."""

    def __init__(self, *transforms: Any, **settings: Any) -> None:
        """Compose the transforms of `settings`, the fields of `AugmentConfig`, and then `transforms`."""
        self.config = validate_config(AugmentConfig, settings, "augment.")
        target_configs = list_target_configs(self.config.target, self.config.options)
        custom_transforms = [*instantiate_targets(target_configs, _TRANSFORM_CLASSES), *transforms]
        for transform in transforms:
            if not isinstance(transform, _TRANSFORM_CLASSES):
                raise InvalidValueError(f"augment must be an albumentations transform, got {type(transform).__name__}.")
        self._has_custom_transforms = bool(custom_transforms)
        self._compose = A.Compose([*_create_builtin_transforms(self.config), *custom_transforms], is_check_shapes=False)

    def __call__(self, images: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        """Augment uint8 `images` of shape (N, H, W). The result depends only on `seed`, not on the worker process."""
        return np.stack([output["image"] for output in self._apply_transforms(images, seed)])

    def apply_with_masks(
        self, images: list[np.ndarray], masks: list[np.ndarray], seed: Sequence[int]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Augment `images`, apply the same geometric transforms to `masks`, and return (image, mask) pairs."""
        return [(output["image"], output["mask"]) for output in self._apply_transforms(images, seed, masks)]

    def apply_with_sampling_grid(
        self, images: np.ndarray, seed: Sequence[int], grid_size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Augment `images`, and also return the source coordinates (x, y) in (-1, 1) of each output location.

        The grids have shape (N, grid_size, grid_size, 2). With custom transforms, which require masks of the image's
        size, they have shape (N, H, W, 2).
        """
        if self._has_custom_transforms:
            grid_size = images.shape[-1]
        centers = (np.arange(grid_size, dtype=np.float32) * 2 + 1) / grid_size - 1
        identity_grid = np.dstack(np.meshgrid(centers, centers))
        outputs = self._apply_transforms(images, seed, [identity_grid] * len(images))
        return np.stack([output["image"] for output in outputs]), np.stack([output["mask"] for output in outputs])

    def validate_data(self, images: np.ndarray, classes: Sequence[str]) -> None:
        """Raise `InvalidValueError` before training starts if the pipeline does not support `images` or `classes`."""
        if self.config.lesions:
            map_lesion_types_to_targets(classes)
        if self._has_custom_transforms:
            self(images, seed=[0])

    def _apply_transforms(
        self, images: np.ndarray | list[np.ndarray], seed: Sequence[int], masks: Sequence[np.ndarray] | None = None
    ) -> list[dict[str, np.ndarray]]:
        """Seed the transforms, and return the albumentations output for each image."""
        rng = np.random.default_rng(seed)
        # set_random_seed would give every transform the same random sequence, so that both flips always coincide.
        self._compose.set_random_state(rng, random.Random(rng.bytes(_PYTHON_SEED_BYTES)))
        if masks is None:
            outputs = [self._compose(image=image) for image in images]
        else:
            outputs = [self._compose(image=image, mask=mask) for image, mask in zip(images, masks, strict=True)]
        if self._has_custom_transforms:
            for output in outputs:
                _validate_output(output["image"], images[0].shape)
        return outputs


def _create_builtin_transforms(config: AugmentConfig) -> list[A.BasicTransform]:
    """Create the geometric and intensity transforms that `config` enables, in the order of application."""
    transforms: list[A.BasicTransform] = []
    if config.mirror:
        transforms.append(A.HorizontalFlip(p=_FLIP_PROBABILITY))
    if config.flip:
        transforms.append(A.VerticalFlip(p=_FLIP_PROBABILITY))
    if config.rotate or config.zoom or config.shift or config.crop:
        transforms.append(
            RandomAffine(max_angle=config.rotate, max_zoom=config.zoom, max_shift=config.shift, max_crop=config.crop)
        )
    if config.restyle:
        transforms.append(RandomIntensity(p=config.restyle))
    if config.gamma:
        gamma_percent_range = (100 * (1 - config.gamma), 100 * (1 + config.gamma))
        transforms.append(A.RandomGamma(gamma_percent_range, p=1))
    if config.equalize:
        transforms.append(A.Equalize(p=config.equalize))
    return transforms


def _validate_output(image: np.ndarray, input_shape: tuple[int, ...]) -> None:
    """Raise `InvalidValueError` unless the augmented `image` is still uint8 of shape `input_shape`."""
    if image.dtype != np.uint8 or image.shape != input_shape:
        raise InvalidValueError(
            f"The augmentation converted a uint8 image of shape {input_shape} to {image.dtype} of shape "
            f"{tuple(image.shape)}, but it is not applied to validation and test images. Remove transforms such as "
            "Resize, Normalize and ToTensorV2: data.size sets the image size, and networks already receive floats."
        )
