"""Detection of the light margin that plotting programs add around an image."""

import numpy as np

_MIN_MARGIN_INTENSITY = 160
_MIN_CONTRAST = 20  # a pixel is dark if it is more than this below the margin intensity
_MIN_RELATIVE_LINE_COVERAGE = 0.3  # of the dark fraction of the darkest row or column
_MIN_CONTENT_SIZE = 32
_MIN_CONTENT_AREA_FRACTION = 0.1
_MAX_CONTENT_AREA_FRACTION = 0.97
_THIN_MARGIN_CONTENT_AREA_FRACTION = 0.85
_MAX_MARGIN_DARK_FRACTION = 0.25
_MIN_CONTENT_DARK_FRACTION = 0.8
_INSET_CORNER_INDICES = [2, -3]


def _find_longest_run(dark_fractions: np.ndarray) -> slice:
    """Find the longest run of rows or columns with content; titles, ticks and color bars form shorter runs."""
    has_content = dark_fractions > _MIN_RELATIVE_LINE_COVERAGE * dark_fractions.max()
    runs = np.flatnonzero(np.diff(has_content, prepend=False, append=False)).reshape(-1, 2)
    start, stop = max(runs.tolist(), key=lambda run: run[1] - run[0])
    return slice(start, stop)


def find_content_bounds(image: np.ndarray) -> tuple[slice, slice] | None:
    """Find the rows and columns of a dark-cornered image inside a light margin, or return None if there is none."""
    corner_intensities = sorted([image[0, 0], image[0, -1], image[-1, 0], image[-1, -1]])
    margin_intensity = int(corner_intensities[-2])  # a margin on one edge covers only two corners
    if margin_intensity < _MIN_MARGIN_INTENSITY:
        return None
    is_dark = image < margin_intensity - _MIN_CONTRAST
    if not is_dark.any():
        return None

    rows = _find_longest_run(is_dark.mean(axis=1))
    columns = _find_longest_run(is_dark[rows].mean(axis=0))
    content = image[rows, columns]
    area_fraction = content.size / image.size
    if min(content.shape) < _MIN_CONTENT_SIZE:
        return None
    if not _MIN_CONTENT_AREA_FRACTION < area_fraction < _MAX_CONTENT_AREA_FRACTION:
        return None

    # Some images in the public datasets have a thin, noisy border, which is kept.
    is_margin_uniform = np.count_nonzero(image != margin_intensity) == np.count_nonzero(content != margin_intensity)
    if area_fraction > _THIN_MARGIN_CONTENT_AREA_FRACTION and not is_margin_uniform:
        return None

    is_dark_content = is_dark[rows, columns]
    margin_dark_count = is_dark.sum() - is_dark_content.sum()
    is_margin_light = margin_dark_count < (image.size - content.size) * _MAX_MARGIN_DARK_FRACTION
    is_content_dark = is_dark_content.mean() > _MIN_CONTENT_DARK_FRACTION
    content_corners = content[np.ix_(_INSET_CORNER_INDICES, _INSET_CORNER_INDICES)]
    has_dark_corners = np.median(content_corners) < margin_intensity / 2
    if is_margin_light and is_content_dark and has_dark_corners:
        return rows, columns
    return None
