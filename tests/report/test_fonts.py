import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from endec.report import figures, fonts
from endec.runtime.console import log_to_console

SUPPORTED_NAME = "胶质瘤"
UNSUPPORTED_NAME = "正常"
CLASS_NAMES = [SUPPORTED_NAME, UNSUPPORTED_NAME]


def write_font(path, characters):
    """Write a TrueType font that maps each of `characters` to a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 900))
    pen.lineTo((900, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())

    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord(character): "triangle" for character in characters})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": "Triangles", "styleName": "Regular", "psName": "Triangles"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.fixture(autouse=True)
def install_test_font(tmp_path, monkeypatch):
    """Replace the system's fonts with one that supports only `SUPPORTED_NAME`."""
    font_path = write_font(tmp_path / "triangles.ttf", SUPPORTED_NAME)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [font_path])
    fonts.find_font_family.cache_clear()
    yield
    fonts.find_font_family.cache_clear()


def test_figure_renders_names_with_fallback_font_or_code_points():
    with figures.use_figure_style(CLASS_NAMES), warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        figure = figures.plot_confusion_matrix([[1, 0], [0, 1]], CLASS_NAMES)
        figures.render_figure(figure, "png")
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == [SUPPORTED_NAME, "[6B63][5E38]"]


def test_select_font_families_warns_about_unsupported_name(capsys):
    with log_to_console():
        fonts.select_font_families(CLASS_NAMES)
    assert f"No installed font can render {UNSUPPORTED_NAME}," in capsys.readouterr().err
