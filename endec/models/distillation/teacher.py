"""The distillation targets: the feature maps of a fine-tuned timm model, which EnDeC's last two blocks regress.

A class label carries little information, whereas these maps also encode the tumor's location and its surroundings.
They are computed once and then warped together with the image, so the teacher does not run during training steps.
"""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer
from torch import Tensor

from endec.data.distillation_dataset import TeacherFeatures
from endec.data.duplicates.training_fingerprints import get_fingerprints_path
from endec.data.prepared_data import PreparedData
from endec.errors import InvalidValueError, MissingFileError
from endec.inference.model_file import load_model, resolve_model_path
from endec.models.distillation.distillation_loss import TEACHER_CHANNEL_COUNT, TEACHER_MAP_SIZES
from endec.nets.backbone import TimmNet

_BATCH_SIZE = 16
_PCA_IMAGE_COUNT = 512
_PCA_SEED = 0
_MIN_VARIANCE = 1e-8


class _PcaProjection(NamedTuple):
    """The (C,) mean of a stage's features, and the (C, TEACHER_CHANNEL_COUNT) matrix of their scaled principal axes."""

    mean: Tensor
    axes: Tensor


def resolve_teacher_path(teacher: str | Path) -> Path:
    """Return the model file of `teacher`, or raise `EndecError` unless it is a timm model with fingerprints."""
    model_path = resolve_model_path(teacher)
    _load_teacher(model_path)
    fingerprints_path = get_fingerprints_path(model_path)
    if not fingerprints_path.exists():
        raise MissingFileError(
            f"{fingerprints_path} is missing, so the teacher may have been trained on the test set. Use teacher=auto."
        )
    return model_path


@torch.no_grad()
def compute_teacher_features(teacher_path: Path, data: PreparedData, trainer: Trainer) -> TeacherFeatures:
    """Compute the teacher's PCA-projected feature maps on the device and in the precision of `trainer`.

    Returns:
        For each training row, one float16 array of shape (TEACHER_CHANNEL_COUNT, size, size) for each size in
        `TEACHER_MAP_SIZES`.
    """
    teacher = _load_teacher(teacher_path).to(trainer.strategy.root_device)
    training_indices = data.get_split_indices("train")

    pca_indices = np.random.default_rng(_PCA_SEED).permutation(training_indices)[:_PCA_IMAGE_COUNT]
    pca_batches = [_extract_maps(teacher, data, indices, trainer) for indices in batched(pca_indices, _BATCH_SIZE)]
    projections = [_fit_projection(torch.cat(stage_batches)) for stage_batches in zip(*pca_batches, strict=True)]

    features: TeacherFeatures = {}
    for row_indices in batched(training_indices, _BATCH_SIZE):
        stage_maps = _extract_maps(teacher, data, row_indices, trainer)
        projected_maps = [_project_maps(*stage) for stage in zip(stage_maps, projections, strict=True)]
        for position, row_index in enumerate(row_indices):
            features[int(row_index)] = tuple(maps[position] for maps in projected_maps)
    return features


def _load_teacher(path: Path) -> TimmNet:
    """Load the network at `path`, or raise `EndecError` if it cannot return intermediate feature maps."""
    network = load_model(path).net
    if not (isinstance(network, TimmNet) and hasattr(network.backbone, "forward_intermediates")):
        raise InvalidValueError(f"The teacher {path} is not a timm model with forward_intermediates. Use teacher=auto.")
    return network


def _extract_maps(teacher: TimmNet, data: PreparedData, row_indices: Sequence[int], trainer: Trainer) -> list[Tensor]:
    """Return the teacher's last stages for `row_indices`, pooled to (N, size, size, C) float32 maps on the CPU."""
    pixels = torch.from_numpy(data.image_cache.pixels[list(row_indices)])
    images = pixels[:, None].to(trainer.strategy.root_device) / 255
    with trainer.precision_plugin.forward_context():
        resized_images = F.interpolate(images, teacher.size, mode="bilinear")
        stage_outputs = teacher.forward_last_stages(resized_images, len(TEACHER_MAP_SIZES))
    return [
        F.adaptive_avg_pool2d(output.float(), size).permute(0, 2, 3, 1).cpu()
        for output, size in zip(stage_outputs, TEACHER_MAP_SIZES, strict=True)
    ]


def _fit_projection(feature_maps: Tensor) -> _PcaProjection:
    """Fit a projection of (N, H, W, C) maps onto their principal components, scaled to a mean variance of 1."""
    feature_vectors = feature_maps.flatten(0, 2)
    variances, axes = torch.linalg.eigh(feature_vectors.T.cov())
    standard_deviations = variances[-TEACHER_CHANNEL_COUNT:].clamp(min=_MIN_VARIANCE).sqrt()
    # The leading components encode the class and would dominate the loss. Dividing by the square root of each standard
    # deviation reduces that imbalance, without amplifying the noise of the last components as full whitening would.
    scaled_axes = axes[:, -TEACHER_CHANNEL_COUNT:] / (standard_deviations * standard_deviations.mean()).sqrt()
    padding = TEACHER_CHANNEL_COUNT - len(standard_deviations)  # A small teacher may have fewer channels.
    return _PcaProjection(feature_vectors.mean(0), F.pad(scaled_axes, (padding, 0)))


def _project_maps(feature_maps: Tensor, projection: _PcaProjection) -> np.ndarray:
    """Project (N, H, W, C) maps to a float16 array of shape (N, TEACHER_CHANNEL_COUNT, H, W)."""
    projected_maps = (feature_maps - projection.mean) @ projection.axes
    return projected_maps.movedim(3, 1).half().numpy()
