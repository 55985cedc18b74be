import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import save_image
from io_helpers import IMAGE, read_slices
from PIL import ExifTags, Image

from endec.io.read_errors import UnreadableError

EXIF_ROTATE_90_CLOCKWISE = 6


def compute_mean_absolute_error(path):
    return np.abs(read_slices(path).astype(int) - IMAGE).mean()


@pytest.mark.parametrize(
    ("name", "image_format", "mode"),
    [
        ("a.jpg", "PNG", "L"),
        ("a.jpg", "BMP", "RGB"),
        ("é (1) [x].PNG", "PNG", "RGBA"),
        ("a.png", "PNG", "LA"),
        ("a.png", "PNG", "P"),
        ("a.tif", "TIFF", "CMYK"),
        ("a.webp", "WEBP", "RGB"),
        ("a.gif", "GIF", "L"),
    ],
)
def test_read_image_detects_format_by_content(tmp_path, name, image_format, mode):
    Image.fromarray(IMAGE).convert(mode).save(tmp_path / name, image_format, lossless=True)
    assert compute_mean_absolute_error(tmp_path / name) == 0


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_read_image_decodes_jpeg(tmp_path, mode):
    Image.fromarray(IMAGE).convert(mode).save(tmp_path / "a.JPG", "JPEG", quality=100)
    assert compute_mean_absolute_error(tmp_path / "a.JPG") < 0.5


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("12-bit.png", IMAGE.astype(np.uint16) * 16),
        ("16-bit.tif", IMAGE.astype(np.uint16) * 257),
        ("float.tif", IMAGE.astype(np.float32) / 100 - 1),
        ("color.png", np.dstack([IMAGE.astype(np.uint16) * 16] * 3)),
        ("color.tif", np.dstack([IMAGE.astype(np.uint16) * 16] * 3)),
    ],
)
def test_read_image_scales_high_bit_depth_by_value_range(tmp_path, name, values):
    cv2.imwrite(str(tmp_path / name), values)
    assert compute_mean_absolute_error(tmp_path / name) == 0


@pytest.mark.parametrize(("name", "save_options"), [("a.jpg", {"quality": 100}), ("a.tif", {})])
def test_read_image_applies_exif_orientation(tmp_path, name, save_options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_90_CLOCKWISE
    path = save_image(tmp_path / name, np.rot90(IMAGE), exif=exif, **save_options)
    assert compute_mean_absolute_error(path) < 0.5


def test_tiff_frames_share_intensity_range(tmp_path):
    values = IMAGE.astype(np.uint16)
    path = save_image(tmp_path / "a.tif", values * 10, save_all=True, append_images=[Image.fromarray(values * 2)])
    assert read_slices(path).max(axis=(1, 2)).tolist() == [255, 51]


@pytest.mark.parametrize("extension", [".jpg", ".png"])
@pytest.mark.parametrize(
    ("corrupt", "expected_reason"),
    [
        (lambda content: content[:2000], "truncated"),
        (lambda content: b"", "empty"),
        (lambda content: b"<html>", "not a JPEG"),
    ],
)
def test_read_image_reports_reason_for_corrupt_file(tmp_path, extension, corrupt, expected_reason):
    path = save_image(tmp_path / f"image{extension}", IMAGE)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(UnreadableError, match=f"image{extension}: .*{expected_reason}"):
        read_slices(path)


def test_read_image_rejects_oversized_header(tmp_path):
    path = save_image(tmp_path / "a.png", IMAGE)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 9000, 9000)  # the width and height in the IHDR chunk
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(UnreadableError, match="exceeds the limit"):
        read_slices(path)
