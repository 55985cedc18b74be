"""Selection of one channel from a 4D volume or a color image."""

from dataclasses import replace

import numpy as np

from endec.io.image_data import DecodedVolume

# Color channels count as equal if they differ by less than this fraction of the intensity range in most pixels, so
# that compression noise and small colored annotations cause no message.
_CHANNEL_TOLERANCE = 0.05
_MAX_COLORED_FRACTION = 0.02
_COMPARISON_STRIDE = 4


def _has_unequal_colors(channels: np.ndarray) -> bool:
    """Return whether the color `channels` (x, y, z, C) differ visibly."""
    subsampled = channels[::_COMPARISON_STRIDE, ::_COMPARISON_STRIDE].astype(np.float32)
    planes = np.ascontiguousarray(np.moveaxis(subsampled, -1, 0))
    is_colored = np.ptp(planes, axis=0) > _CHANNEL_TOLERANCE * np.ptp(planes)
    return bool(is_colored.mean() > _MAX_COLORED_FRACTION)


def _has_identical_volumes(channels: np.ndarray) -> bool:
    """Return whether all `channels` (x, y, z, C) are copies of the first."""
    first_volume, *other_volumes = np.moveaxis(channels, -1, 0)
    return all(np.array_equal(first_volume, other_volume) for other_volume in other_volumes)


def select_channel(volume: DecodedVolume, channel: int | None) -> DecodedVolume:
    """Reduce `volume` to its zero-based `channel`, or if that is None, to the luma of a color image.

    Raises:
        ValueError: If `channel` is out of range, or is None for a 4D volume whose channels differ.
    """
    channels = volume.channels
    if channels is None:
        return volume.with_message(f"it has one channel, so channel {channel} does not apply") if channel else volume
    volume = replace(volume, channels=None)
    channel_count = channels.shape[-1]
    if channel is not None:
        if not 0 <= channel < channel_count:
            raise ValueError(f"channel must be between 0 and {channel_count - 1}, got {channel}")
        return replace(volume, values=channels[..., channel])
    if volume.is_color:
        if not _has_unequal_colors(channels):
            return volume
        return volume.with_message(
            "the color channels differ and were converted to gray, but predict's --channel can select one"
        )
    if not _has_identical_volumes(channels):
        raise ValueError(
            f"the file contains several volumes (shape {channels.shape}); select one with predict's --channel, from 0 "
            f"to {channel_count - 1}, or save it as a separate file"
        )
    return volume
