from helpers import save_image
from io_helpers import SMALL_IMAGE

from endec.io.discovery import discover_inputs
from endec.io.output_paths import assign_mask_stems


def test_assign_mask_stems_returns_unique_stems(tmp_path):
    for name in ("a.jpg", "a.png", "a.png.bmp", "sub/a.png"):
        save_image(tmp_path / name, SMALL_IMAGE)
    stems = assign_mask_stems(discover_inputs(str(tmp_path)).inputs, str(tmp_path))
    assert list(stems.values()) == ["a", "a.png", "a.png.bmp", "sub/a"]
