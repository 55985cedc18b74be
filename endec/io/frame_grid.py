"""The placement of unevenly spaced frames on a regular grid, which an affine transform can describe."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_MAX_UNIFORM_SPACING_RATIO = 1.2  # of the largest to the smallest distance between adjacent frames
_NOMINAL_DISTANCE_QUANTILE = 0.25  # gaps only lengthen distances, and the smallest may be an overlap of two slabs
_MIN_GAP_RATIO = 1.5  # of the distance between adjacent frames to the distance that their thickness implies
_GRID_TOLERANCE = 0.2  # in grid steps
_IRREGULAR_OVERSAMPLING = 4  # grid steps per nominal distance, if the distances are not multiples of it
_MAX_GRID_STEPS = 1024


@dataclass(frozen=True, eq=False)
class FrameGrid:
    """The positions of F frames on a regular grid of G planes along the slice normal.

    Attributes:
        frame_positions: The ascending grid index of each frame, of shape (F,). The first is 0 and the last is G - 1.
        nearest_frames: The index of the frame that is closest to each grid plane, of shape (G,).
        is_missing: Whether each grid plane lies in a gap, outside the thickness of its nearest frame.
        missing_count: The estimated number of frames that the gaps lack.
        is_on_grid: Whether all distances are multiples of the nominal distance, which is then the grid step.
    """

    frame_positions: np.ndarray
    nearest_frames: np.ndarray
    is_missing: np.ndarray
    missing_count: int
    is_on_grid: bool

    @classmethod
    def from_offsets(cls, offsets: np.ndarray, thicknesses: np.ndarray | None = None) -> Self | None:
        """Fit a grid to frames at the ascending `offsets`, or return None if they are equidistant.

        Frames with larger `thicknesses` than the others may be proportionally farther apart without leaving a gap.
        """
        distances = np.diff(offsets)
        if distances.max() <= _MAX_UNIFORM_SPACING_RATIO * distances.min():
            return None
        nominal_distance = np.quantile(distances, _NOMINAL_DISTANCE_QUANTILE, method="lower")
        frame_widths = np.full(len(offsets), nominal_distance)
        if thicknesses is not None:
            frame_widths *= thicknesses / thicknesses.min()
        distance_ratios = distances / ((frame_widths[:-1] + frame_widths[1:]) / 2)
        is_gap = distance_ratios > _MIN_GAP_RATIO

        multiples = distances / nominal_distance
        is_on_grid = bool(np.abs(multiples - np.rint(multiples).clip(min=1)).max() <= _GRID_TOLERANCE)
        step = nominal_distance if is_on_grid else nominal_distance / _IRREGULAR_OVERSAMPLING
        step = max(step, distances.sum() / max(_MAX_GRID_STEPS, 2 * len(offsets)))
        step_counts = distances / step if is_on_grid else np.diff(np.rint((offsets - offsets[0]) / step))
        frame_positions = np.concatenate([[0], np.rint(step_counts).clip(min=1).cumsum()]).astype(int)

        grid_indices = np.arange(frame_positions[-1] + 1)
        intervals = np.searchsorted(frame_positions[1:], grid_indices)  # plane g is between frames i and i + 1
        # Two adjacent frames divide the interval between them in proportion to their widths.
        width_shares = frame_widths[:-1] / (frame_widths[:-1] + frame_widths[1:])
        boundaries = frame_positions[:-1] + np.diff(frame_positions) * width_shares
        nearest_frames = intervals + (grid_indices > boundaries[intervals])
        frame_distances = np.abs(grid_indices - frame_positions[nearest_frames]) * step
        return cls(
            frame_positions=frame_positions,
            nearest_frames=nearest_frames,
            is_missing=is_gap[intervals] & (frame_distances > frame_widths[nearest_frames] / 2),
            missing_count=int((np.rint(distance_ratios[is_gap]) - 1).sum()),
            is_on_grid=is_on_grid,
        )

    @property
    def size(self) -> int:
        """The number of grid planes."""
        return len(self.nearest_frames)

    def expand_masks(self, frame_masks: np.ndarray) -> np.ndarray:
        """Expand `frame_masks` (F, H, W) to (G, H, W); a gap gets the intersection of the masks on both sides."""
        grid_masks = frame_masks[self.nearest_frames]
        for grid_index in np.flatnonzero(self.is_missing):
            next_frame = np.searchsorted(self.frame_positions, grid_index)
            grid_masks[grid_index] = np.minimum(frame_masks[next_frame - 1], frame_masks[next_frame])
        return grid_masks
