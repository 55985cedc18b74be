"""The data types that the decoders and the reader return."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from endec.io.geometry import VolumeGeometry


@dataclass(frozen=True)
class ImageMetadata:
    """The information in a source other than its pixels and geometry.

    The hashes of the identifiers are for grouping and must never be written to an output. They are "" if the source
    has no such identifier.

    Attributes:
        format: The name of the file format, such as "JPEG" or "DICOM".
        patient_hash: The hash of the patient ID.
        study_hash: The hash of the study UID.
        series_hash: The hash of the series UID.
        has_embedded_mask: Whether the file contains its own mask, as the Figshare MATLAB files do.
        slice_paths: The file of each slice, for a DICOM series that is sliced in its acquisition plane.
        messages: Warnings about the source for the user.
        has_other_stacks: Whether frames of other image types, echoes or time points were skipped.
        is_incomplete: Whether a DICOM series lacks slices, for a reason that `messages` states.
    """

    format: str
    patient_hash: str = ""
    study_hash: str = ""
    series_hash: str = ""
    has_embedded_mask: bool = False
    slice_paths: tuple[str, ...] = ()
    messages: tuple[str, ...] = ()
    has_other_stacks: bool = False
    is_incomplete: bool = False


@dataclass(frozen=True)
class DecodedVolume:
    """The output of a decoder: the source values before intensity scaling and reorientation.

    Attributes:
        values: The voxels, indexed (x, y, z).
        geometry: The mapping from `values` to slices.
        metadata: The other information in the source.
        padding_mask: True for the voxels that the header declares as padding.
        window_max: The upper bound of the display window in the header.
        is_inverted: Whether low values are displayed bright.
        channels: The voxels of a 4D or color source, indexed (x, y, z, channel).
        is_color: Whether `values` is the luma of `channels`, and not their first.
    """

    values: np.ndarray
    geometry: VolumeGeometry
    metadata: ImageMetadata
    padding_mask: np.ndarray | None = None
    window_max: float | None = None
    is_inverted: bool = False
    channels: np.ndarray | None = None
    is_color: bool = False

    @classmethod
    def from_frames(cls, frames: np.ndarray, metadata: ImageMetadata) -> Self:
        """Wrap `frames` of shape (S, H, W) that have no patient coordinate system."""
        values = frames.T
        return cls(values, VolumeGeometry(values.shape), metadata)

    def with_color_frames(self, rgb_frames: np.ndarray) -> Self:
        """Return a copy whose `values` are the luma of `rgb_frames` (S, H, W, 3)."""
        return replace(self, channels=rgb_frames.transpose(2, 1, 0, 3), is_color=True)

    def with_message(self, *messages: str) -> Self:
        """Return a copy with `messages` appended to those of the metadata."""
        return replace(self, metadata=replace(self.metadata, messages=(*self.metadata.messages, *messages)))

    def with_defect(self, message: str) -> Self:
        """Return a copy that is incomplete for the reason `message`."""
        return replace(self, metadata=replace(self.metadata, is_incomplete=True)).with_message(message)


@dataclass(frozen=True, kw_only=True)
class SliceStack(ImageMetadata):
    """The output of the reader: grayscale slices in canonical orientation, with the metadata of their source.

    Attributes:
        slices: A uint8 array of shape (S, H, W), where S is 1 for a 2D image.
        geometry: The mapping from the source voxels to `slices`.
    """

    slices: np.ndarray
    geometry: VolumeGeometry
