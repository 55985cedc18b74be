import numpy as np
import pydicom
import pytest
from helpers import save_dicom, save_nifti
from hypothesis import given
from hypothesis import strategies as st
from io_helpers import IMAGE, MEDICAL_IMAGE, MEDICAL_IMAGE_12_BIT, read_slices

from endec.io.reader import read_array


def make_padded_image(padding_value):
    """Return 12-bit values with `padding_value` in one corner, and the expected 8-bit image."""
    values = MEDICAL_IMAGE_12_BIT.astype(np.int16)
    values[-30:, :30] = padding_value
    expected = MEDICAL_IMAGE.copy()
    expected[-30:, :30] = 0
    return values, expected


def make_image_with_bright_tail():
    """Return 12-bit values with a continuous tail above their maximum of 3060, and the expected 8-bit image."""
    values = MEDICAL_IMAGE_12_BIT.copy()
    values[100, 50:110] = np.linspace(3060, 12000, 60)
    values[101, 50:110] = 3060
    expected = MEDICAL_IMAGE.copy()
    expected[100:102, 50:110] = 255
    return values, expected


@given(st.integers(2, 16), st.integers(-500, 500), st.integers(0, 20), st.integers(1, 3))
def test_scaling_ignores_hot_pixels(factor, offset, hot_pixel_count, slice_pair_count):
    slice_count = 2 * slice_pair_count  # three slices would be read as color channels
    values = np.stack([IMAGE.astype(np.int32) * factor + offset] * slice_count)
    values[0, 5, :hot_pixel_count] = 600 * factor + 900 * np.arange(hot_pixel_count)
    assert np.array_equal(read_array(values).slices[:, 6:], np.stack([IMAGE[6:]] * slice_count))


@pytest.mark.parametrize("padding_value", [-2000, -300, 5000])
def test_scaling_sets_declared_padding_to_zero(tmp_path, padding_value):
    values, expected = make_padded_image(padding_value)
    path = save_dicom(tmp_path / "a.dcm", values)
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "SS", padding_value)
    dataset.save_as(path)
    assert np.array_equal(read_slices(path)[0], expected)


@pytest.mark.parametrize("padding_value", [-2000, -300])
def test_scaling_sets_undeclared_negative_padding_to_zero(tmp_path, padding_value):
    values, expected = make_padded_image(padding_value)
    path = save_nifti(tmp_path / "a.nii", np.stack([values] * 2))  # NIfTI cannot declare a padding value
    assert np.array_equal(read_slices(path)[1], expected)


def test_scaling_clips_values_above_window(tmp_path):
    values, expected = make_image_with_bright_tail()
    path = save_dicom(tmp_path / "a.dcm", values, WindowCenter=1530.5, WindowWidth=3061)
    assert np.array_equal(read_slices(path)[0], expected)


def test_scaling_clips_bright_tail_without_window(tmp_path):
    values, expected = make_image_with_bright_tail()
    assert np.array_equal(read_slices(save_nifti(tmp_path / "a.nii", np.stack([values] * 2)))[0], expected)


def test_scaling_ignores_narrow_window(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", MEDICAL_IMAGE_12_BIT, WindowCenter=40, WindowWidth=80)
    assert np.array_equal(read_slices(path)[0], MEDICAL_IMAGE)


@pytest.mark.parametrize(
    ("slice_count", "dtype", "offset"), [(1, np.float32, 0), (2, np.float32, 0), (2, np.int16, 0), (2, np.uint8, 128)]
)
def test_scaling_sets_constant_background_to_zero(slice_count, dtype, offset):
    tissue = np.random.default_rng(0).normal(0, 20, (slice_count, 30, 30))
    values = (np.pad(tissue, ((0, 0), (9, 9), (9, 9))) + offset).astype(dtype)
    slices = read_array(values).slices
    assert not slices[:, :9].any()
    assert np.mean(slices[:, 10:-10, 10:-10] > 0) > 0.99
