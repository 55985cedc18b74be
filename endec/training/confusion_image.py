"""A confusion matrix as a small image. A matplotlib figure would take longer to draw than a GPU needs for an epoch."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_MATRIX_SIZE = 252  # With the labels, the width of TensorBoard's cards, which would otherwise resample the text.
_LABEL_WIDTH = 78
_HEADER_HEIGHT = 40
_FONT_SIZE = 11
_MAX_LABELED_CLASS_COUNT = 10  # With more classes, the entries are too small for text.
_MAX_LABEL_LENGTH = 12
_CHARACTER_WIDTH = 6
_EMPTY_COLOR = np.array([255, 255, 255])
_FULL_COLOR = np.array([8, 69, 148])


@cache
def _load_font() -> Any:
    """Load Pillow's built-in font."""
    return ImageFont.load_default(_FONT_SIZE)


def draw_confusion_matrix(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> np.ndarray:
    """Draw `counts`, one row for each true class and shaded by the row's fractions, as an (H, W, 3) uint8 image."""
    matrix = np.array(counts)
    fractions = matrix / matrix.sum(1, keepdims=True).clip(min=1)
    colors = _EMPTY_COLOR + fractions[..., None] * (_FULL_COLOR - _EMPTY_COLOR)
    shading = Image.fromarray(colors.astype(np.uint8)).resize((_MATRIX_SIZE, _MATRIX_SIZE), Image.Resampling.NEAREST)
    image = Image.new("RGB", (_LABEL_WIDTH + _MATRIX_SIZE, _HEADER_HEIGHT + _MATRIX_SIZE), "white")
    image.paste(shading, (_LABEL_WIDTH, _HEADER_HEIGHT))
    canvas = ImageDraw.Draw(image)

    def draw_text(x: float, y: float, text: str, color: str = "black") -> None:
        canvas.text((x, y), text, color, _load_font(), anchor="mm")

    draw_text(_LABEL_WIDTH + _MATRIX_SIZE / 2, _FONT_SIZE, "Predicted", "gray")
    draw_text(_LABEL_WIDTH / 2, _HEADER_HEIGHT - _FONT_SIZE, "True", "gray")
    if len(classes) <= _MAX_LABELED_CLASS_COUNT:
        entry_size = _MATRIX_SIZE / len(classes)
        centers = [(index + 0.5) * entry_size for index in range(len(classes))]
        for center, name in zip(centers, classes, strict=True):
            draw_text(_LABEL_WIDTH / 2, _HEADER_HEIGHT + center, name[:_MAX_LABEL_LENGTH])
            draw_text(_LABEL_WIDTH + center, _HEADER_HEIGHT - _FONT_SIZE, name[: int(entry_size / _CHARACTER_WIDTH)])
        for (row, column), count in np.ndenumerate(matrix):
            color = "white" if fractions[row, column] > 0.5 else "black"
            draw_text(_LABEL_WIDTH + centers[column], _HEADER_HEIGHT + centers[row], str(count), color)
    return np.asarray(image)
