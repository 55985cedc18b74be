"""Synthetic images and files, and helpers that run commands."""

import subprocess
import sys

import nibabel
import numpy as np
import pydicom
from lightning.pytorch import Trainer
from PIL import Image
from safetensors.torch import load_file

from endec.data.sources.phantom import generate_phantom

CLASSES = ["glioma", "meningioma", "normal", "pituitary"]


def make_phantom(seed, label="normal"):
    """Return a synthetic head. Phantoms with different seeds are unrelated."""
    return generate_phantom(label, np.random.default_rng([99, seed]))


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def make_image_directory(root, directories, count, start=0):
    """Write `count` phantoms into each of `directories`, of the class that the directory's name contains."""
    for i, directory in enumerate(directories):
        label = next((name for name in CLASSES if name in directory.lower()), CLASSES[i % 4])
        for j in range(count):
            save_image(root / directory / f"{j}.png", make_phantom(start + i * count + j, label), compress_level=0)
    return root


def build_command(name, *args):
    return [sys.executable, "-m", f"endec.{name}", *map(str, args)]


def run_python(code, *args, **options):
    result = subprocess.run([sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def have_equal_weights(run_a, run_b):
    weights_a = load_file(run_a / "model.safetensors")
    weights_b = load_file(run_b / "model.safetensors")
    return weights_a.keys() == weights_b.keys() and all(weights_a[name].equal(weights_b[name]) for name in weights_a)


def create_trainer(**options):
    """Create a plain Lightning Trainer that writes and prints nothing."""
    defaults = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(**defaults | {"accelerator": "cpu"} | options)


def save_dicom(path, pixels, photometric="MONOCHROME2", **fields):
    header = pydicom.Dataset()
    header.SOPClassUID = pydicom.uid.MRImageStorage
    header.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    header.update(fields)
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def save_nifti(path, slices, voxel_size=(1, 1, 1)):
    """Write axial slices in canonical orientation, inferior first, as a NIfTI file with RAS axes."""
    nibabel.save(nibabel.Nifti1Image(slices[:, ::-1, ::-1].T.copy(), np.diag([*voxel_size, 1.0])), path)
    return path


def save_series(directory, voxels, affine=None, uid="1.2.3", **fields):
    """Write (x, y, z) voxels with a RAS affine as DICOM files whose names are not in the order of their positions."""
    lps = np.diag([-1, -1, 1, 1]) @ (np.diag([-1, -1, 4, 1]) if affine is None else affine)
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    for name, z in enumerate(np.random.default_rng(0).permutation(voxels.shape[2])):
        geometry = {
            "ImageOrientationPatient": (lps[:3, :2] / spacing).T.round(8).ravel().tolist(),
            "ImagePositionPatient": (lps @ [0, 0, z, 1])[:3].round(6).tolist(),
            "PixelSpacing": spacing[::-1].round(6).tolist(),
        }
        save_dicom(directory / f"IM{uid}-{name}", voxels[..., z].T.copy(), SeriesInstanceUID=uid, **geometry | fields)
    return directory


def save_mat(path, version, **fields):
    """Write a `cjdata` struct as MATLAB saves it, in version 5 or 7.3."""
    import h5py
    from scipy.io import savemat

    path.parent.mkdir(parents=True, exist_ok=True)
    if version == 5:
        savemat(path, {"cjdata": fields})
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in fields.items():
            value = np.array([*map(ord, value)], np.uint16) if isinstance(value, str) else np.asarray(value)
            file[f"cjdata/{name}"] = np.atleast_2d(value.astype(np.uint8) if value.dtype == bool else value).T
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def save_scanner_export(root, voxels):
    """Write two series into one directory, among scouts, a structured report and files that are not images."""
    directory = root / "DICOM"
    study = {"StudyInstanceUID": "1.9", "PatientName": "Doe^Jane"}
    thumbnail = make_phantom(0)[::4, ::4].copy()
    save_series(directory, voxels, uid="1.1", PatientID="MRN778899", **study)
    save_series(directory, voxels[::-1], uid="1.2", PatientID="MRN778899", **study)
    save_dicom(directory / "SCOUT", thumbnail, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **study)
    reference = {"SeriesInstanceUID": "1.1", "ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "PatientID": "MRN778899"}
    save_dicom(directory / "REFERENCE", voxels[..., 0].T.copy(), **reference, **study)
    save_dicom(directory / "MOSAIC", thumbnail, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"], **study)
    save_dicom(directory / "SCREEN", thumbnail, SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage, **study)
    report = pydicom.dcmread(save_dicom(directory / "REPORT", thumbnail, SOPClassUID=pydicom.uid.BasicTextSRStorage))
    del report.Rows, report.Columns, report.PixelData
    report.save_as(directory / "REPORT")
    (root / "DICOMDIR").write_bytes(bytes(128) + b"DICM")
    (root / "README.TXT").write_text("Open the viewer on this disc.")
    return root


def use_tiny_teacher(monkeypatch):
    """Replace every timm model with a tiny network that needs no download."""
    import timm

    create_model = timm.create_model
    name = "test_efficientnet"
    monkeypatch.setattr(timm, "create_model", lambda _, pretrained, **options: create_model(name, **options))
    monkeypatch.setattr(timm, "get_pretrained_cfg", lambda _: timm.models.get_pretrained_cfg(name))
