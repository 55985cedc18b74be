import numpy as np
import pytest
from helpers import save_image
from io_helpers import IMAGE, read_slices
from matplotlib.figure import Figure

from endec.io.reader import read_array, read_image


@pytest.mark.parametrize("margin_widths", [((40, 70), (90, 60)), ((0, 0), (50, 50)), ((0, 60), (0, 0)), 5])
def test_read_image_crops_white_margin(tmp_path, margin_widths):
    content = IMAGE[1:]  # the first row has a white pixel
    path = save_image(tmp_path / "a.png", np.pad(content, margin_widths, constant_values=255))
    assert np.array_equal(read_slices(path)[0], content)


def test_read_image_crops_plot_decorations(tmp_path):
    figure = Figure()
    axes = figure.add_subplot(title="Slice 12")
    figure.colorbar(axes.imshow(IMAGE, cmap="gray"))
    figure.savefig(tmp_path / "plot.jpg")
    extent = axes.get_window_extent()
    geometry = read_image(str(tmp_path / "plot.jpg")).geometry
    assert geometry.shape[1:] == pytest.approx((extent.height, extent.width), abs=4)


def test_read_array_keeps_background_of_inverted_image():
    assert np.array_equal(read_array(255 - IMAGE).slices[0], 255 - IMAGE)
