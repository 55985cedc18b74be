"""Alignment and masking of the teacher's feature maps."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import make_phantom

from endec.data.augment import AugmentationPipeline
from endec.data.module import ScanDataModule
from endec.models import EnDeC
from endec.models.distillation.distillation_loss import (
    TEACHER_CHANNEL_COUNT,
    TEACHER_MAP_SIZES,
    FeatureDistillationLoss,
)


def pool_to_teacher_sizes(images):
    """Downsample `images` to each teacher map size, as a substitute for a teacher's features."""
    return [F.adaptive_avg_pool2d(images.float(), size) for size in TEACHER_MAP_SIZES]


@pytest.fixture(scope="module")
def data_module(dataset_directory):
    """A DataModule with every geometric transform and frequent synthetic lesions."""
    augmentation = AugmentationPipeline(mirror=True, flip=True, rotate=90, zoom=0.2, shift=0.2, crop=0.2, lesions=0.9)
    module = ScanDataModule("folder", str(dataset_directory), augment=augmentation)
    module.setup()
    return module


@pytest.fixture(scope="module")
def distillation_batch(data_module):
    """The first training batch of `data_module`, with the downsampled images as teacher features."""
    features = {}
    for row_index in data_module.get_split_indices("train"):
        image = torch.tensor(data_module.image_cache.pixels[row_index][None])
        features[row_index] = [feature_map.numpy() for feature_map in pool_to_teacher_sizes(image)]
    module = ScanDataModule.from_prepared(data_module.prepared, data_module.augment, data_module.seed, features)
    return next(iter(module.train_dataloader()))


def test_teacher_features_do_not_change_batch(data_module, distillation_batch):
    expected_images, expected_targets = next(iter(data_module.train_dataloader()))
    assert distillation_batch["images"].equal(expected_images)
    assert distillation_batch["targets"].equal(expected_targets)


def test_teacher_features_are_invalid_after_synthetic_lesion(data_module, distillation_batch):
    targets = distillation_batch["targets"]
    invalid_count = (~distillation_batch["has_valid_teacher_features"]).sum()
    remaining_normal_count = (targets == data_module.classes.index("normal")).sum()
    assert invalid_count > 0
    assert invalid_count + remaining_normal_count == len(targets) / len(data_module.classes)


def test_teacher_features_follow_geometric_transforms(distillation_batch):
    is_valid = distillation_batch["has_valid_teacher_features"]
    expected_maps = pool_to_teacher_sizes(distillation_batch["images"])
    for feature_map, expected_map in zip(distillation_batch["teacher_features"], expected_maps, strict=True):
        assert np.corrcoef(feature_map[is_valid].flatten(), expected_map[is_valid].flatten())[0, 1] > 0.9


@pytest.mark.parametrize("teacher_map_size", TEACHER_MAP_SIZES)
def test_teacher_map_interior_aligns_with_student_map(teacher_map_size):
    geometry = EnDeC().net.get_feature_map_geometry(teacher_map_size - 2)
    teacher_stride = 224 / teacher_map_size
    assert geometry.offset == pytest.approx(1.5 * teacher_stride - 0.5, abs=1)
    assert geometry.stride == teacher_stride


def test_distillation_loss_ignores_invalid_samples():
    images = torch.tensor(np.stack([make_phantom(0), make_phantom(0)]))[:, None]
    student_maps = EnDeC().net.forward_feature_maps(images)
    teacher_maps = [torch.randn(2, TEACHER_CHANNEL_COUNT, size, size) for size in TEACHER_MAP_SIZES]
    is_valid = torch.tensor([True, False])
    compute_loss = FeatureDistillationLoss()
    initial_loss = compute_loss(student_maps, teacher_maps, is_valid)

    teacher_maps[0][1] += 9
    assert compute_loss(student_maps, teacher_maps, is_valid) == initial_loss
    teacher_maps[0][0] += 9
    assert compute_loss(student_maps, teacher_maps, is_valid) > initial_loss
