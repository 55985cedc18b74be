"""Decoding of masks in the formats of Pillow, by palette index or by their difference from the background color."""

import io

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from endec.io.decoders import pillow
from endec.io.geometry import VolumeGeometry
from endec.io.limits import check_dimensions
from endec.io.masks.label_map import LabelMap, get_border_values

_LOSSY_FORMATS = ("JPEG", "MPO")
_MAX_PALETTE_LABEL_COUNT = 8  # more indices are a quantized gradient, whose order is arbitrary
_BACKGROUND_TOLERANCE = 0.1  # relative to the largest difference from the background color
_MIN_BACKGROUND_BORDER_FRACTION = 0.9


def _to_channels(frame: Image.Image) -> np.ndarray:
    """Convert `frame` to (H, W, C) palette indices, gray values, or colors with premultiplied alpha."""
    frame = ImageOps.exif_transpose(frame)
    has_label_indices = frame.mode == "P" and frame.getcolors(_MAX_PALETTE_LABEL_COUNT) is not None
    if has_label_indices or frame.mode in ("L", "I", "F") or frame.mode.startswith("I;16"):
        return np.asarray(frame)[..., None]
    return _to_colors(frame)


def _to_colors(frame: Image.Image) -> np.ndarray:
    """Convert `frame` to (H, W, 4) colors with premultiplied alpha, in which all transparent pixels are equal."""
    return np.asarray(frame.convert("RGBA").convert("RGBa"))


def _decode_channels(image: Image.Image) -> np.ndarray:
    """Decode all frames of `image` to an (x, y, z, C) array."""
    frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO is a JPEG with a preview
    check_dimensions(frame_count, image.height, image.width)
    if frame_count == 1:
        frames = [_to_channels(image)]
    else:  # Pillow applies the palette to all frames of a GIF but the first
        convert_frame = _to_colors if image.format == "GIF" else _to_channels
        frames = [convert_frame(frame) for frame in ImageSequence.Iterator(image)]
    if len({frame.shape for frame in frames}) > 1:
        raise ValueError("the frames differ in size or color mode")
    return np.stack(frames).transpose(2, 1, 0, 3)


def _compute_distances(channels: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Compute the Euclidean distance of `channels` (..., C) from `color`, on the scale of a single channel."""
    if channels.shape[-1] == 1 and not color.any():
        return channels[..., 0]
    differences = channels - color.astype(np.float32)
    if channels.shape[-1] == 1:
        return np.abs(differences[..., 0])
    distances = np.linalg.norm(differences, axis=-1)
    if distances.any():
        distances *= np.abs(differences).max() / distances.max()
    return np.ceil(distances.round(2)).astype(np.uint8)


def _find_background_color(channels: np.ndarray) -> np.ndarray:
    """Return the color of the border of `channels` (x, y, z, C), or black if that is one of several on the border."""
    border = get_border_values(channels)
    color = np.quantile(border, 0.5, axis=0, method="lower")
    distances = _compute_distances(border, color)
    is_uniform = np.mean(distances <= _BACKGROUND_TOLERANCE * distances.max()) >= _MIN_BACKGROUND_BORDER_FRACTION
    black_colors = border[~border[:, :3].any(axis=1)]
    if is_uniform or not len(black_colors):
        return color
    return black_colors[black_colors[:, -1].argmin()]


def decode_image_labels(content: bytes, image_geometry: VolumeGeometry | None) -> LabelMap:
    """Decode a mask, ignoring the margin that `image_geometry` crops when determining the background color."""
    with pillow.open_image(io.BytesIO(content)) as image:
        is_lossy = image.format in _LOSSY_FORMATS
        if pillow.is_16_bit_color(image):
            channels = np.ceil(pillow.decode_image_file(content).values)[..., None]
        else:
            channels = np.nan_to_num(_decode_channels(image))
    content_channels = channels
    if image_geometry is not None and image_geometry.source_shape == channels.shape[:3]:
        rows, columns = image_geometry.crop
        content_channels = channels[columns, rows]
    values = _compute_distances(channels, _find_background_color(content_channels))
    return LabelMap(values, VolumeGeometry(values.shape), is_lossy)
