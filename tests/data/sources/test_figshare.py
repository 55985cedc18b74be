import io
import zipfile
from dataclasses import replace
from http import HTTPStatus

import h5py
import numpy as np
import pytest
import requests
from helpers import make_phantom
from source_helpers import TUMOR_MASK

from endec.data.duplicates.groups import load_samples
from endec.data.segmentation.mask_cache import open_mask_cache
from endec.data.sources import figshare_download, find_samples, read_labeled_dataset
from endec.data.sources.downloads import PUBLIC_DATASETS
from endec.errors import EndecError

MATLAB_HEADER_BYTES = 512


def encode_matlab_file(seed, label, patient_id):
    """Encode a record as MATLAB 7.3 does: HDF5 after a header, with every array transposed."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=MATLAB_HEADER_BYTES) as file:
        file["cjdata/image"] = make_phantom(seed).T.astype(np.int16) * 4
        file["cjdata/tumorMask"] = TUMOR_MASK.T // 255
        file["cjdata/label"] = [[float(label)]]
        file["cjdata/PID"] = np.array([[ord(character)] for character in patient_id], np.uint16)
    return b"MATLAB 7.3 MAT-file".ljust(MATLAB_HEADER_BYTES) + buffer.getvalue()[MATLAB_HEADER_BYTES:]


def encode_zip(content_by_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in content_by_name.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def stub_download(monkeypatch, content):
    """Serve `content` as the dataset's only file."""

    def get_response(url, **options):
        response = requests.Response()
        response.status_code = HTTPStatus.OK
        response.raw = io.BytesIO(content)
        return response

    monkeypatch.setattr(figshare_download, "FILE_ID_BY_NAME", {"dataset.zip": 1})
    monkeypatch.setattr(requests, "get", get_response)


def assert_archive_contents(sample_set):
    samples, image_cache = load_samples(sample_set.table, 224)
    assert samples.label.tolist() == ["meningioma", "glioma", "glioma", "pituitary"]
    assert samples.patient.nunique() == 3
    assert samples.patient[1] == samples.patient[2]
    assert np.corrcoef(image_cache.pixels[0].ravel(), make_phantom(1).ravel())[0, 1] > 0.99
    assert (open_mask_cache(samples, 224).pixels == TUMOR_MASK).all()


@pytest.fixture(scope="module")
def archive_path(tmp_path_factory):
    """A zip file of zip files, as Figshare serves it."""
    first_part = {"1.mat": encode_matlab_file(1, 1, "100360"), "2.mat": encode_matlab_file(2, 2, "MR040240")}
    second_part = {"10.mat": encode_matlab_file(4, 3, "MR04024"), "3.mat": encode_matlab_file(3, 2, "MR040240B")}
    content_by_name = {
        "README.txt": "text",
        "brainTumorDataPublic_1-2.zip": encode_zip(first_part),
        "brainTumorDataPublic_3-10.zip": encode_zip(second_part),
    }
    path = tmp_path_factory.mktemp("figshare") / "1512427.zip"
    path.write_bytes(encode_zip(content_by_name))
    return path


@pytest.fixture
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ENDEC_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def expect_small_dataset(monkeypatch):
    dataset = replace(PUBLIC_DATASETS["figshare"], class_counts={"glioma": 2, "meningioma": 1, "pituitary": 1})
    monkeypatch.setitem(PUBLIC_DATASETS, "figshare", dataset)


@pytest.mark.usefixtures("use_empty_cache", "expect_small_dataset")
def test_find_samples_recovers_after_truncated_figshare_download(archive_path, monkeypatch):
    stub_download(monkeypatch, archive_path.read_bytes()[:999])
    with pytest.raises(EndecError, match=r"(?s)Could not download the Figshare dataset.*doi\.org.*data\.root="):
        find_samples("figshare")
    stub_download(monkeypatch, archive_path.read_bytes())
    assert len(find_samples("figshare").table) == 4


@pytest.mark.usefixtures("use_empty_cache")
def test_find_samples_rejects_incomplete_figshare_download(archive_path, monkeypatch):
    stub_download(monkeypatch, archive_path.read_bytes())
    with pytest.raises(EndecError, match="differs from the known version of the Figshare dataset"):
        find_samples("figshare")


@pytest.mark.usefixtures("use_empty_cache", "expect_small_dataset")
def test_find_samples_reads_cached_figshare_download(archive_path, monkeypatch):
    stub_download(monkeypatch, archive_path.read_bytes())
    find_samples("figshare")
    stub_download(monkeypatch, b"")
    assert_archive_contents(find_samples("figshare"))


@pytest.mark.usefixtures("expect_small_dataset")
def test_find_samples_reads_local_figshare_archive(archive_path):
    assert_archive_contents(find_samples("figshare", str(archive_path)))


def test_read_labeled_dataset_detects_figshare_archive(archive_path):
    assert_archive_contents(read_labeled_dataset(str(archive_path)))
