import numpy as np
import pandas as pd
import pydicom
import pytest
from helpers import make_phantom, save_dicom, save_image, save_series

from endec.data.samples import build_sample_table
from endec.data.stored_split import StoredSplit
from endec.errors import EndecError
from endec.io.discovery import discover_inputs

IMAGE = make_phantom(0)
DEEP_IMAGE = IMAGE.astype(np.int16) * 4


def apply_split_with_other_digest(directory, path, **extra_columns):
    """Apply a split.csv whose only row has the label of `path`, but not its digest."""
    row = {"path": str(path), "label": "normal", "split": "train"}
    pd.DataFrame([row | {"digest": "stored"} | extra_columns]).to_csv(directory / "split.csv", index=False)
    samples = build_sample_table([row]).assign(digest="current")
    return StoredSplit.read(directory).apply(samples)[0]


def save_with_outliers(directory):
    image = DEEP_IMAGE.copy()
    image[40, 100] = 30000
    return save_dicom(directory / "a.dcm", image)


def save_with_padding(directory):
    image = DEEP_IMAGE.copy()
    image[-30:, :30] = -300
    path = save_dicom(directory / "a.dcm", image)
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "SS", -300)
    dataset.save_as(path)
    return path


def save_with_margin(directory):
    return save_image(directory / "a.png", np.pad(IMAGE, 40, constant_values=255))


def save_as_series(directory):
    series_directory = save_series(directory / "series", np.stack([IMAGE] * 3, axis=-1))
    [series] = discover_inputs(str(series_directory)).inputs
    return series.path


UNAFFECTED_WRITERS = {
    "8-bit": lambda directory: save_image(directory / "a.png", IMAGE),
    "white background": lambda directory: save_image(directory / "a.png", 255 - IMAGE),
    "16-bit": lambda directory: save_dicom(directory / "a.dcm", DEEP_IMAGE),
    "inverted": lambda directory: save_dicom(directory / "a.dcm", DEEP_IMAGE, "MONOCHROME1"),
    "missing": lambda directory: directory / "a.png",
}


@pytest.mark.parametrize("save_file", [save_with_outliers, save_with_padding, save_with_margin, save_as_series])
def test_format_1_split_accepts_other_digest_if_decoding_changed(tmp_path, save_file):
    assert apply_split_with_other_digest(tmp_path, save_file(tmp_path)).split.tolist() == ["train"]


@pytest.mark.parametrize("name", UNAFFECTED_WRITERS)
def test_format_1_split_rejects_other_digest_if_decoding_is_unchanged(tmp_path, name):
    path = UNAFFECTED_WRITERS[name](tmp_path)
    with pytest.raises(EndecError, match="The dataset has changed"):
        apply_split_with_other_digest(tmp_path, path)


def test_format_2_split_rejects_any_other_digest(tmp_path):
    path = save_with_margin(tmp_path)
    with pytest.raises(EndecError, match="The dataset has changed"):
        apply_split_with_other_digest(tmp_path, path, reader=2)
