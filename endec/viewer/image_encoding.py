"""Encoding of slices, contours and heatmaps as data URLs that keep a report small enough for email."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from endec.inference.saliency import apply_colormap
from endec.io.data_urls import encode_image_url
from endec.io.mask_writer import resize_mask


class _JpegPreset(NamedTuple):
    """The maximum height and width of a JPEG image, and its quality."""

    max_size: int
    quality: int


_JPEG_PRESETS = (
    _JpegPreset(768, 88),
    _JpegPreset(512, 85),
    _JpegPreset(512, 70),
    _JpegPreset(384, 70),
    _JpegPreset(320, 65),
    _JpegPreset(256, 60),
    _JpegPreset(192, 55),
)
_SAMPLED_SLICE_COUNT = 8  # The encoded size of a volume is estimated from about this many slices.

_CONTOUR_IMAGE_SIZE = 512
_CONTOUR_WIDTH = 2
_DILATION_THRESHOLD = 20  # The intensity above which a pixel of the blurred mask belongs to the dilated mask.
_CONTOUR_RGB = (255, 110, 64)
_TRANSPARENT_RGB = (0, 0, 0)

_HEATMAP_IMAGE_SIZE = 56
_HEATMAP_LEVEL_COUNT = 16
_HEATMAP_MAX_ALPHA = 150


def _encode_jpeg(pixels: np.ndarray, preset: _JpegPreset) -> str:
    """Encode (H, W) uint8 `pixels` as a JPEG data URL, downscaled as `preset` requires."""
    image = Image.fromarray(pixels)
    image.thumbnail((preset.max_size, preset.max_size), Image.Resampling.BILINEAR)
    return encode_image_url(image, "jpeg", quality=preset.quality)


def encode_slices(slices: Sequence[np.ndarray], byte_budget: int) -> list[str]:
    """Encode `slices` with the best JPEG preset whose estimated total size is within `byte_budget`."""
    sample_stride = max(1, len(slices) // _SAMPLED_SLICE_COUNT)
    for preset in _JPEG_PRESETS:
        sample_urls = [_encode_jpeg(pixels, preset) for pixels in slices[::sample_stride]]
        mean_url_length = sum(map(len, sample_urls)) / len(sample_urls)
        if mean_url_length * len(slices) <= byte_budget:
            break
    if sample_stride == 1:
        return sample_urls
    return [_encode_jpeg(pixels, preset) for pixels in slices]


def encode_contour(mask: np.ndarray) -> str:
    """Encode the outer contour of a 2D boolean `mask`, which hides none of the lesion. An empty mask returns ""."""
    resized_mask = resize_mask(mask, _CONTOUR_IMAGE_SIZE, _CONTOUR_IMAGE_SIZE)
    if not resized_mask.any():
        return ""
    blurred_mask = Image.fromarray(resized_mask).convert("L").filter(ImageFilter.BoxBlur(_CONTOUR_WIDTH))
    dilated_mask = np.asarray(blurred_mask) > _DILATION_THRESHOLD
    image = Image.fromarray((dilated_mask & ~resized_mask).astype(np.uint8))
    image.putpalette([*_TRANSPARENT_RGB, *_CONTOUR_RGB])
    return encode_image_url(image, "png", transparency=0)


def encode_heatmap(heatmap: np.ndarray) -> str:
    """Encode a 2D `heatmap` as a PNG data URL that is transparent at 0 and runs from red to yellow at 1."""
    levels = np.linspace(0, 1, _HEATMAP_LEVEL_COUNT)
    palette = np.column_stack([apply_colormap(levels), _HEATMAP_MAX_ALPHA * levels])
    palette_indices = np.rint(heatmap * (_HEATMAP_LEVEL_COUNT - 1)).astype(np.uint8)
    image = Image.fromarray(palette_indices).resize((_HEATMAP_IMAGE_SIZE, _HEATMAP_IMAGE_SIZE), Image.Resampling.BOX)
    image.putpalette(palette.astype(np.uint8).tobytes(), "RGBA")
    return encode_image_url(image, "png")
