import numpy as np
import pytest
import torch
from helpers import make_phantom
from io_helpers import IMAGE

from endec.io.read_errors import UnreadableError
from endec.io.reader import read_array

IMAGENET_MEAN = np.reshape([0.485, 0.456, 0.406], (3, 1, 1))
IMAGENET_STD = np.reshape([0.229, 0.224, 0.225], (3, 1, 1))


@pytest.mark.parametrize(
    "array",
    [
        IMAGE / 255,
        IMAGE[..., None],
        np.dstack([IMAGE] * 3),
        np.stack([IMAGE] * 3),
        IMAGE.astype(np.int16) * 7,
        torch.tensor(IMAGE).bfloat16(),
        torch.tensor(IMAGE / 255)[None],
        torch.tensor((IMAGE / 255 - 0.5) / 0.5).expand(3, -1, -1),
        (IMAGE / 255 - IMAGENET_MEAN) / IMAGENET_STD,
        torch.tensor(IMAGE * np.reshape([1, 0.7, 0.4], (3, 1, 1))),
    ],
)
def test_read_array_restores_image(array):
    assert np.array_equal(read_array(array).slices, IMAGE[None])


@pytest.mark.parametrize(
    ("array", "expected_reason"),
    [
        (np.zeros(5), "expected a numeric array"),
        (np.array([["a"]]), "expected a numeric array"),
        (np.zeros((0, 5)), "no pixels"),
        (np.full((5, 5), np.nan), "no finite values"),
    ],
)
def test_read_array_rejects_invalid_array(array, expected_reason):
    with pytest.raises(UnreadableError, match=expected_reason):
        read_array(array)


@pytest.mark.parametrize(
    ("array", "expected_reason"),
    [
        (np.dstack([make_phantom(0)] * 24), "slice axis last"),
        (np.asfortranarray(np.ones((182, 218, 182))), "slice axis last"),
        (torch.rand(3, 50, 50, generator=torch.Generator().manual_seed(0)), "one color image and three slices"),
    ],
)
def test_read_array_rejects_ambiguous_shape(array, expected_reason):
    with pytest.raises(UnreadableError, match=expected_reason):
        read_array(array)
