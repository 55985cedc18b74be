import numpy as np
import pytest
from helpers import make_phantom, save_mat

from endec.io.decoders.matlab import read_figshare_record
from endec.io.mask_files import read_mask
from endec.io.reader import read_image

IMAGE = make_phantom(0, "glioma")[:200]
MASK = IMAGE > 180


@pytest.fixture(params=[5, 7.3])
def record_path(request, tmp_path):
    """A Figshare record in each version of the MATLAB format."""
    return str(save_mat(tmp_path / "1.mat", request.param, image=IMAGE, tumorMask=MASK, label=2, PID="MR040240B"))


def test_read_figshare_record_returns_tumor_type_with_patient_id(record_path):
    assert read_figshare_record(record_path) == ("glioma", "MR040240B")


def test_read_image_decodes_figshare_record(record_path):
    assert np.array_equal(read_image(record_path).slices[0], IMAGE)


def test_read_mask_decodes_embedded_mask(record_path):
    stack = read_image(record_path)
    assert stack.has_embedded_mask
    assert np.array_equal(read_mask(record_path, stack.geometry)[0], MASK)
