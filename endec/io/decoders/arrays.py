"""Decoding of arrays and tensors, whose axis order is inferred from their shape and values."""

from typing import Any

import numpy as np

from endec.io.image_data import DecodedVolume, ImageMetadata
from endec.io.intensity import rgb_to_grayscale
from endec.io.limits import check_dimensions

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])[:, None, None]
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])[:, None, None]
_MAX_GRAY_CHANNEL_DIFFERENCE = 0.01
_CHANNEL_COUNTS = (1, 3, 4)
_NUMERIC_DTYPE_KINDS = "buif"
# Three planes are color channels if their correlation exceeds this. Tensors are channels-first by convention, so
# they need less evidence than NumPy arrays.
_MIN_TENSOR_CHANNEL_CORRELATION = 0.95
_MIN_ARRAY_CHANNEL_CORRELATION = 0.999
_MAX_SLICE_CORRELATION = 0.95  # above this, the planes of a NumPy array are too similar to be accepted as slices


def _resolve_three_planes(array: np.ndarray, is_tensor: bool) -> np.ndarray:
    """Convert `array` (3, H, W) to an image (H, W) or (H, W, 3), or return it as a volume of three slices."""
    if (array == array[0]).all():
        return array[0]
    if array.dtype.kind == "f":
        denormalized = array * _IMAGENET_STD + _IMAGENET_MEAN
        if np.ptp(denormalized, axis=0).max() < _MAX_GRAY_CHANNEL_DIFFERENCE:
            return denormalized.mean(axis=0).clip(0, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef(array.reshape(3, -1)).min()
    if correlation > (_MIN_TENSOR_CHANNEL_CORRELATION if is_tensor else _MIN_ARRAY_CHANNEL_CORRELATION):
        return np.moveaxis(array, 0, -1)
    if is_tensor or correlation > _MAX_SLICE_CORRELATION:
        raise ValueError(
            f"the shape {array.shape} is ambiguous between one color image and three slices: "
            "pass an image as (H, W, 3), or slices as a list"
        )
    return array


def _is_slice_axis_last(array: np.ndarray) -> bool:
    """Return whether the shape or memory order of `array` suggests nibabel's Fortran-ordered (x, y, z) layout."""
    first_size, second_size, last_size = array.shape
    if 2 * first_size <= min(second_size, last_size):
        return False
    return (
        first_size == second_size > last_size
        or 2 * last_size <= min(first_size, second_size)
        or (np.isfortran(array) and second_size != last_size)
    )


def _tensor_to_numpy(tensor: Any) -> np.ndarray:
    """Convert a tensor of any dtype and device to a NumPy array."""
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point():
        tensor = tensor.float()  # NumPy has no bfloat16
    return np.asarray(tensor)


def decode_array(source: Any) -> DecodedVolume:
    """Decode an image (H, W), (H, W, C) or (3, H, W), or a volume (S, H, W); floats in [0, 1] map to [0, 255]."""
    is_tensor = hasattr(source, "detach")  # avoids importing torch
    array = _tensor_to_numpy(source) if is_tensor else np.asarray(source)
    if array.ndim not in (2, 3) or array.dtype.kind not in _NUMERIC_DTYPE_KINDS:
        raise ValueError(
            f"expected a numeric array of shape (H, W), (H, W, C) or (S, H, W), got {array.dtype} {array.shape}"
        )
    if not array.size:
        raise ValueError("the image has no pixels")

    has_channels_last = array.ndim == 3 and array.shape[2] in _CHANNEL_COUNTS
    if array.ndim == 3 and not has_channels_last:
        if len(array) == 3:
            array = _resolve_three_planes(array, is_tensor)
            has_channels_last = array.ndim == 3 and array.shape[2] == 3
        elif _is_slice_axis_last(array):
            raise ValueError(
                f"the shape {array.shape} appears to have the slice axis last, and an array has no orientation: "
                "pass the file, the nibabel image, or a list of slices in radiological orientation"
            )
    if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = np.rint(array * 255).astype(np.uint8)
    if has_channels_last and array.shape[2] > 1:
        check_dimensions(1, *array.shape[:2])
        volume = DecodedVolume.from_frames(rgb_to_grayscale(array)[None], ImageMetadata("array"))
        return volume.with_color_frames(array[None, ..., :3])
    if has_channels_last:
        array = array[..., 0]

    slices = array[None] if array.ndim == 2 else array
    check_dimensions(*slices.shape)
    return DecodedVolume.from_frames(slices, ImageMetadata("array"))
