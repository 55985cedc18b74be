"""Decoding of the image formats that Pillow supports."""

import contextlib
import functools
import io
from typing import IO

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from endec.io.image_data import DecodedVolume, ImageMetadata
from endec.io.intensity import rgb_to_grayscale
from endec.io.limits import check_dimensions

_COLOR_MODES = ("RGB", "RGBA")
_PRELOADED_FORMATS = ("JPEG", "PNG", "BMP", "GIF")  # Pillow opens these without importing its other plugins
# Icons are not medical images, EPS would run Ghostscript, and Pillow identifies but cannot decode the others.
_EXCLUDED_FORMATS = {"ICO", "CUR", "ICNS", "EPS", "WMF", "HDF5", "BUFR", "GRIB", "MPEG"}


@functools.cache
def _list_supported_formats() -> list[str]:
    """Load all Pillow plugins and list the formats that are not excluded."""
    Image.init()
    return [image_format for image_format in Image.ID if image_format not in _EXCLUDED_FORMATS]


def open_image(file: IO[bytes]) -> Image.Image:
    """Parse the header of an image in a supported format, trying the preloaded formats first."""
    with contextlib.suppress(UnidentifiedImageError):
        return Image.open(file, formats=_PRELOADED_FORMATS)
    return Image.open(file, formats=_list_supported_formats())


def is_image_file(file: IO[bytes]) -> bool:
    """Return whether the content of `file` is in a supported image format."""
    try:
        open_image(file)
    except Image.DecompressionBombError:
        return True  # the reader reports that it is too large
    except Exception:  # plugins for formats without a signature raise arbitrary exceptions on other files
        return False
    return True


def _to_grayscale_array(image: Image.Image) -> np.ndarray:
    """Apply the EXIF orientation and convert `image` to an (H, W) array, preserving a high bit depth."""
    image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.has_transparency_data:
        return rgb_to_grayscale(np.asarray(image.convert("RGBA")))
    return np.asarray(image.convert("L"))


def _to_rgb_array(image: Image.Image) -> np.ndarray:
    """Apply the EXIF orientation and convert `image` to an (H, W, 3) array."""
    return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def is_16_bit_color(image: Image.Image) -> bool:
    """Return whether `image` is a color PNG or TIFF whose raw mode has 16 bits per channel."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return False
    return any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def _decode_16_bit_color(content: bytes) -> np.ndarray:
    """Decode a 16-bit color image to (H, W, 3) with OpenCV, because Pillow keeps only the high byte."""
    import cv2

    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if bgr is None:
        raise ValueError("the pixel data is corrupt")
    return bgr[..., ::-1]


def _decode_all_frames(image: Image.Image) -> np.ndarray:
    """Decode the frames of a multi-frame image to an (S, H, W) array."""
    first_frame_size = image.size
    frames = []
    for frame in ImageSequence.Iterator(image):
        if frame.size != first_frame_size:
            raise ValueError(f"the frames differ in size: {first_frame_size} and {frame.size}")
        frames.append(_to_grayscale_array(frame))
    return np.stack(frames)


def decode_pillow_image(image: Image.Image) -> DecodedVolume:
    """Decode the current frame of an open Pillow image."""
    volume = DecodedVolume.from_frames(_to_grayscale_array(image)[None], ImageMetadata(image.format or "image"))
    return volume.with_color_frames(_to_rgb_array(image)[None]) if image.mode in _COLOR_MODES else volume


def decode_image_file(content: bytes, *, decode_chroma: bool = False) -> DecodedVolume:
    """Decode an image file, whose frames form a volume. A JPEG has `channels` only with `decode_chroma`."""
    try:
        image = open_image(io.BytesIO(content))
    except UnidentifiedImageError as error:
        raise ValueError("not a JPEG, PNG, DICOM, NIfTI or other supported image format") from error
    with image:
        frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO is a JPEG with a preview
        check_dimensions(frame_count, image.height, image.width)
        metadata = ImageMetadata(str(image.format))
        if frame_count > 1:
            is_color = image.mode in _COLOR_MODES
            volume = DecodedVolume.from_frames(_decode_all_frames(image), metadata)
            if not is_color:
                return volume
            return volume.with_color_frames(np.stack([_to_rgb_array(frame) for frame in ImageSequence.Iterator(image)]))
        if is_16_bit_color(image):
            rgb_frames = _decode_16_bit_color(content)[None]
            return DecodedVolume.from_frames(rgb_to_grayscale(rgb_frames), metadata).with_color_frames(rgb_frames)
        if not decode_chroma:
            image.draft("L", None)  # a JPEG then decodes only its luma plane
        return decode_pillow_image(image)
