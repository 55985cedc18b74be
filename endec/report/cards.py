"""Captioned images for HTML pages and figures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from endec.io.data_urls import encode_image_url

_JPEG_QUALITY = 85


@dataclass(frozen=True)
class ImageCard:
    """One or more uint8 images side by side, with a caption whose title is red if `is_error`."""

    images: Sequence[np.ndarray]
    title: str
    caption_lines: Sequence[str] = ()
    is_error: bool = False

    def encode_images(self) -> list[str]:
        """Encode each image as a JPEG data URL."""
        return [encode_image_url(Image.fromarray(image), "jpeg", quality=_JPEG_QUALITY) for image in self.images]
