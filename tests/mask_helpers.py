"""A writer of DICOM segmentations for the tests of masks."""

import numpy as np
import pydicom

RAS_TO_LPS = np.diag([-1, -1, 1, 1])


def build_dataset(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def save_segmentation(path, layers, affine, *, fractional=False):
    """Write the nonempty slices of `layers` (x, y, z, C) as a DICOM segmentation, in descending order."""
    lps = RAS_TO_LPS @ affine
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    indices = np.argwhere(layers.any(axis=(0, 1)))[::-1]
    frames = np.stack([layers[..., z, layer].T for z, layer in indices]).astype(np.uint8)
    positions = [build_dataset(ImagePositionPatient=(lps @ [0, 0, z, 1])[:3].round(6).tolist()) for z, _ in indices]
    cosines = (lps[:3, :2] / spacing).T.round(8).ravel().tolist()
    shared_groups = build_dataset(
        PlaneOrientationSequence=[build_dataset(ImageOrientationPatient=cosines)],
        PixelMeasuresSequence=[build_dataset(PixelSpacing=spacing[::-1].round(6).tolist())],
    )
    dataset = build_dataset(
        SOPClassUID=pydicom.uid.SegmentationStorage,
        Modality="SEG",
        SharedFunctionalGroupsSequence=[shared_groups],
        PerFrameFunctionalGroupsSequence=[build_dataset(PlanePositionSequence=[item]) for item in positions],
    )
    dataset.set_pixel_data(np.squeeze(frames), "MONOCHROME2", 8)
    if fractional:
        dataset.update({"SegmentationType": "FRACTIONAL", "MaximumFractionalValue": 10})
        dataset.PixelData = (frames * 7 + 2).tobytes()
    else:
        dataset.update({"SegmentationType": "BINARY", "BitsAllocated": 1, "BitsStored": 1, "HighBit": 0})
        dataset.PixelData = pydicom.pixels.pack_bits(frames)
    dataset.save_as(path, enforce_file_format=True)
    return str(path)
