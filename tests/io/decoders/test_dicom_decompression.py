import importlib.util

import gdcm
import numpy as np
import pydicom
import pytest
from helpers import run_python, save_dicom
from io_helpers import MEDICAL_IMAGE, MEDICAL_IMAGE_12_BIT, read_slices

from endec.io.read_errors import UnreadableError


def save_compressed_dicom(directory, transfer_syntax_name):
    """Compress the 12-bit image with GDCM."""
    reader = gdcm.ImageReader()
    reader.SetFileName(str(save_dicom(directory / "uncompressed.dcm", MEDICAL_IMAGE_12_BIT)))
    assert reader.Read()
    converter = gdcm.ImageChangeTransferSyntax()
    converter.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, transfer_syntax_name)))
    converter.SetInput(reader.GetImage())
    assert converter.Change()
    path = directory / "compressed.dcm"
    writer = gdcm.ImageWriter()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(converter.GetOutput())
    assert writer.Write()
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    return path


def save_encapsulated_dicom(path, transfer_syntax, codestream):
    """Save `codestream` as the pixel data under the header of the 12-bit image."""
    dataset = pydicom.dcmread(save_dicom(path, MEDICAL_IMAGE_12_BIT, BitsStored=12, HighBit=11))
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(codestream)])
    dataset["PixelData"].VR = "OB"
    dataset["PixelData"].is_undefined_length = True
    dataset.save_as(path)
    return path


@pytest.mark.parametrize(
    "transfer_syntax_name", ["JPEGLosslessProcess14_1", "JPEG2000Lossless", "JPEGLSLossless", "RLELossless"]
)
def test_decompression_is_lossless(tmp_path, transfer_syntax_name):
    assert np.array_equal(read_slices(save_compressed_dicom(tmp_path, transfer_syntax_name)), MEDICAL_IMAGE[None])


def test_decompression_recovers_after_codec_aborts(tmp_path):
    valid_path = save_compressed_dicom(tmp_path, "JPEGLSLossless")
    dataset = pydicom.dcmread(valid_path)
    dataset.Rows += 2
    dataset.save_as(tmp_path / "invalid.dcm")
    with pytest.raises(UnreadableError, match=r"invalid\.dcm: .*does not match the header"):
        read_slices(tmp_path / "invalid.dcm")
    assert np.array_equal(read_slices(valid_path), MEDICAL_IMAGE[None])


def test_decompression_supports_12_bit_jpeg(tmp_path):
    imagecodecs = pytest.importorskip("imagecodecs")
    codestream = imagecodecs.jpeg8_encode(MEDICAL_IMAGE_12_BIT, level=100, bitspersample=12)
    path = save_encapsulated_dicom(tmp_path / "a", pydicom.uid.JPEGExtended12Bit, codestream)
    assert np.abs(read_slices(path) - MEDICAL_IMAGE.astype(int)).max() <= 1


def test_decompression_supports_htj2k(tmp_path):
    imagecodecs = pytest.importorskip("imagecodecs")
    codestream = imagecodecs.htj2k_encode(MEDICAL_IMAGE_12_BIT, reversible=True)
    path = save_encapsulated_dicom(tmp_path / "a", pydicom.uid.HTJ2KLossless, codestream)
    assert np.array_equal(read_slices(path), MEDICAL_IMAGE[None])


def test_decompression_error_names_missing_extra(tmp_path, monkeypatch):
    path = save_encapsulated_dicom(tmp_path / "a", pydicom.uid.JPEGExtended12Bit, b"no JPEG")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UnreadableError, match=r'pip install ".\[formats\]"'):
        read_slices(path)


@pytest.mark.parametrize("statement", ["pass", "import dl"])
def test_read_image_ignores_directory_named_dl(tmp_path, statement):
    (tmp_path / "dl").mkdir()
    path = save_compressed_dicom(tmp_path, "JPEGLSLossless")
    code = f"""if True:
        import sys
        {statement}
        from endec.io.reader import read_image
        read_image(sys.argv[1])
        import dl
        print(dl.__name__)"""
    assert run_python(code, path, cwd=tmp_path) == "dl\n"
