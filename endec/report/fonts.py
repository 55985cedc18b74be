"""Selection of fallback fonts for class names in scripts that matplotlib's default font lacks, such as Chinese.

matplotlib falls back glyph by glyph, but only among the families listed in `font.family`.
"""

import contextlib
import functools
import logging
from collections.abc import Iterable

from matplotlib import font_manager

logger = logging.getLogger(__name__)

_DEFAULT_FAMILY = "DejaVu Sans"
_PLACEHOLDER_FONT_NAME = "LastResort"  # It maps every character to a box.


@functools.cache
def _get_code_points(font_path: str) -> frozenset[int]:
    """Return the code points for which a font file has glyphs."""
    return frozenset(font_manager.get_font(font_path).get_charmap())


@functools.cache
def find_font_family(character: str) -> str | None:
    """Return a font family with a glyph for `character`, registered with matplotlib, or None if none is installed."""
    if character.isascii() or ord(character) in _get_code_points(font_manager.findfont(_DEFAULT_FAMILY)):
        return _DEFAULT_FAMILY
    # matplotlib's cached font list lacks the fonts that were installed after it was built.
    font_paths = sorted(font_manager.findSystemFonts(), key=lambda path: ("Regular" not in path, path))
    for font_path in font_paths:
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):  # A corrupt or bitmap font.
            if _PLACEHOLDER_FONT_NAME not in font_path and ord(character) in _get_code_points(font_path):
                font_manager.fontManager.addfont(font_path)
                return font_manager.get_font(font_path).family_name
    return None


def replace_missing_glyphs(text: str) -> str:
    """Replace each character that no font has with its code point, as boxes would make all names look the same."""
    return "".join(character if find_font_family(character) else f"[{ord(character):X}]" for character in text)


def select_font_families(names: Iterable[str]) -> list[str]:
    """Return the font families that together can render `names`, and warn about the names that they cannot."""
    names = sorted(set(names))
    unrenderable_names = [name for name in names if replace_missing_glyphs(name) != name]
    if unrenderable_names:
        logger.warning(
            "No installed font can render %s, so the figures show Unicode code points instead. "
            "Install a font for that script, such as Noto Sans CJK for Chinese, Japanese and Korean.",
            ", ".join(unrenderable_names),
        )
    families = [_DEFAULT_FAMILY, *map(find_font_family, "".join(names))]
    return [family for family in dict.fromkeys(families) if family is not None]
