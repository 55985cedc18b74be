"""The loss by which EnDeC's last two blocks regress a teacher's feature maps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

TEACHER_CHANNEL_COUNT = 48
TEACHER_MAP_SIZES = (14, 7)  # Without their border, these maps align with the outputs of C4 and C5.
_STUDENT_CHANNEL_COUNTS = (64, 128)  # Of C4 and C5.
_BLOCK_WEIGHTS = (1.0, 2.0)


class FeatureDistillationLoss(nn.Module):
    """The mean squared error between linear projections of the student's features and the teacher's features.

    The projections exist only in training.
    """

    def __init__(self) -> None:
        super().__init__()
        self.readouts = nn.ModuleList(
            nn.Linear(channel_count, TEACHER_CHANNEL_COUNT) for channel_count in _STUDENT_CHANNEL_COUNTS
        )

    def forward(self, feature_maps: Sequence[Tensor], teacher_maps: Sequence[Tensor], is_valid: Tensor) -> Tensor:
        """Return the mean loss of the batch, in which images count as 0 where the (N,) mask `is_valid` is false."""
        losses = is_valid.new_zeros(len(is_valid), dtype=torch.float32)
        student_maps = feature_maps[-len(self.readouts) :]
        blocks = zip(self.readouts, _BLOCK_WEIGHTS, student_maps, teacher_maps, strict=True)
        for readout, weight, student_map, teacher_map in blocks:
            projection = readout(student_map.movedim(1, 3)).float()
            residual = projection - teacher_map[..., 1:-1, 1:-1].movedim(1, 3)
            losses = losses + weight * residual.square().mean((1, 2, 3))
        return (losses * is_valid).mean()
