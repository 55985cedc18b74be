"""Embedding of images and pages in self-contained HTML."""

import base64
import html
import io
from pathlib import Path
from typing import Any

from PIL import Image


def encode_data_url(content: bytes, image_format: str) -> str:
    """Return a base64 data URL for `content`, an encoded image of the MIME type `image/<image_format>`."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def encode_image_url(image: Image.Image, image_format: str, **save_options: Any) -> str:
    """Encode `image` as a `png` or `jpeg` data URL, passing `save_options` to `Image.save`."""
    buffer = io.BytesIO()
    image.save(buffer, image_format, **save_options)
    return encode_data_url(buffer.getvalue(), image_format)


def build_notebook_iframe(page_path: Path) -> str:
    """Wrap the HTML file at `page_path` in a sandboxed iframe, which isolates its styles from a notebook's."""
    content = html.escape(page_path.read_text(encoding="utf-8"))
    return f'<iframe sandbox srcdoc="{content}" title="Report" style="width:100%;height:40rem;border:0"></iframe>'
