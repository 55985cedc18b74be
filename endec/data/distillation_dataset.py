"""The training dataset for distillation, which adds the teacher's feature maps to each batch."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from endec.data.batch import Batch
from endec.data.dataset import BatchDataset
from endec.data.sampler import BatchIndex

# The (C, h, w) feature maps of each training row index, the highest resolution first.
TeacherFeatures = dict[int, tuple[np.ndarray, ...]]


@dataclass(kw_only=True)
class DistillationDataset(BatchDataset):
    """A `BatchDataset` whose batches include precomputed teacher features, warped like the images."""

    teacher_features: TeacherFeatures

    def __getitem__(self, batch_index: BatchIndex) -> Batch:
        """Return the images, the targets and the teacher features of one batch."""
        indices, seed = batch_index
        images, targets = self._load_batch(indices, seed)
        features_by_stage = zip(*(self.teacher_features[index] for index in indices), strict=True)
        feature_maps = [torch.from_numpy(np.stack(stage)) for stage in features_by_stage]
        if self.augment:
            images, sampling_grid = self.augment.apply_with_sampling_grid(images, seed, feature_maps[0].shape[-1])
            feature_maps = [_warp_feature_maps(stage, torch.from_numpy(sampling_grid)) for stage in feature_maps]
        return Batch(
            images=self._to_tensor(images),
            targets=torch.from_numpy(targets),
            teacher_features=feature_maps,
            # A synthetic lesion changes the target, and the teacher was run on the image without it.
            has_valid_teacher_features=torch.from_numpy(targets == self.data.targets[indices]),
        )


def _warp_feature_maps(feature_maps: Tensor, sampling_grid: Tensor) -> Tensor:
    """Resample (N, C, h, w) `feature_maps` by a (N, H, W, 2) `sampling_grid`, pooled to their resolution."""
    pooled_grid = F.adaptive_avg_pool2d(sampling_grid.movedim(3, 1), feature_maps.shape[-1]).movedim(1, 3)
    return F.grid_sample(feature_maps.float(), pooled_grid, padding_mode="border", align_corners=False)
