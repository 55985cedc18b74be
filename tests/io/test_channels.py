import nibabel
import numpy as np
import pytest
import SimpleITK
from helpers import save_image
from io_helpers import IMAGE

from endec.io.read_errors import UnreadableError
from endec.io.reader import read_array, read_image

AFFINE = np.diag([-1, -1, 4, 1])
CHANNELS = np.random.default_rng(0).integers(0, 256, (12, 10, 5, 3), np.uint8)
SEQUENCES = np.stack([IMAGE, IMAGE[::-1], IMAGE // 2], axis=-1)


def save_nifti_channels(directory):
    nibabel.save(nibabel.Nifti1Image(CHANNELS, AFFINE), directory / "a.nii")
    return str(directory / "a.nii")


def save_itk_channels(directory, is_vector):
    array = CHANNELS.transpose(2, 1, 0, 3) if is_vector else CHANNELS.T
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(array, isVector=is_vector), directory / "a.mha")
    return str(directory / "a.mha")


@pytest.fixture(params=["nifti", "itk_vector", "itk_4d"])
def volume_path(request, tmp_path):
    if request.param == "nifti":
        return save_nifti_channels(tmp_path)
    return save_itk_channels(tmp_path, request.param == "itk_vector")


@pytest.mark.parametrize("channel", range(3))
def test_read_image_selects_channel_of_4d_file(volume_path, channel):
    assert np.array_equal(read_image(volume_path, channel=channel).slices, CHANNELS[..., channel].T)


def test_read_image_rejects_4d_file_without_channel(volume_path):
    with pytest.raises(UnreadableError, match="--channel, from 0 to 2"):
        read_image(volume_path)


@pytest.mark.parametrize("channel", [-1, 3])
def test_read_image_rejects_channel_out_of_range(tmp_path, channel):
    with pytest.raises(UnreadableError, match=f"between 0 and 2, got {channel}"):
        read_image(save_nifti_channels(tmp_path), channel=channel)


def test_read_image_selects_channel_of_tiff(tmp_path):
    stack = read_image(str(save_image(tmp_path / "a.tif", SEQUENCES)), channel=1)
    assert np.array_equal(stack.slices[0], IMAGE[::-1])
    assert not stack.messages


def test_read_image_selects_channel_of_jpeg(tmp_path):
    path = save_image(tmp_path / "a.jpg", SEQUENCES, quality=100, subsampling=0)
    assert np.allclose(read_image(str(path), channel=2).slices[0], IMAGE // 2, atol=5)


def test_read_image_reports_unequal_color_channels(tmp_path):
    (message,) = read_image(str(save_image(tmp_path / "a.tif", SEQUENCES))).messages
    assert "--channel" in message


def test_read_image_has_no_message_for_equal_color_channels(tmp_path):
    assert not read_image(str(save_image(tmp_path / "a.png", np.stack([IMAGE] * 3, axis=-1)))).messages


def test_read_array_selects_channel():
    assert np.array_equal(read_array(SEQUENCES, channel=0).slices[0], IMAGE)


def test_read_array_reports_channel_that_does_not_apply():
    assert "channel 2 does not apply" in read_array(IMAGE, channel=2).messages[0]
