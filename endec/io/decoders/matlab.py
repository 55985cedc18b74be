"""Decoding of MATLAB files of versions 5 and 7.3: Figshare `cjdata` records, and files with one image or volume."""

import io
from typing import Any

import numpy as np

from endec.errors import import_extra
from endec.io import files
from endec.io.decoders.dicom import hash_identifier
from endec.io.image_data import DecodedVolume, ImageMetadata
from endec.io.intensity import rgb_to_grayscale
from endec.io.limits import check_dimensions

_TUMOR_TYPE_BY_FIGSHARE_LABEL = {1: "meningioma", 2: "glioma", 3: "pituitary"}
_MASK_VARIABLE = "tumorMask"
_MIN_IMAGE_SIZE = 16  # smaller matrices are parameters or tables


def is_matlab(header_bytes: bytes) -> bool:
    """Return whether `header_bytes` is the start of a MATLAB file."""
    return header_bytes.startswith(b"MATLAB ")


def _load_variables(content: bytes) -> dict[str, Any]:
    """Return the variables and struct fields of a file by name; those of version 7.3 are lazy HDF5 datasets."""
    if content.startswith(b"MATLAB 7.3"):
        root = import_extra("h5py", "formats").File(io.BytesIO(content), "r")
    else:
        from scipy.io import loadmat

        root = loadmat(io.BytesIO(content), simplify_cells=True)
    variables: dict[str, Any] = {}
    for name in root:
        if name.startswith(("__", "#")):  # metadata of SciPy and of MATLAB's HDF5 layout
            continue
        value = root[name]
        if hasattr(value, "keys"):
            variables.update(value)
        else:
            variables[name] = value
    return variables


def _is_hdf5_dataset(variable: Any) -> bool:
    """Return whether `variable` comes from a file of version 7.3."""
    return hasattr(variable, "attrs")


def _to_array(variable: Any) -> np.ndarray:
    """Load `variable` in MATLAB's axis order, which HDF5 stores reversed."""
    array = np.asarray(variable)
    return array.T if _is_hdf5_dataset(variable) else array


def _is_image_variable(variable: Any) -> bool:
    """Return whether `variable` is a numeric array with the shape of an image or volume."""
    return (
        getattr(variable, "ndim", 0) in (2, 3)
        and variable.dtype.kind in "buif"
        and sorted(variable.shape)[-2] >= _MIN_IMAGE_SIZE
    )


def _find_image_variable(variables: dict[str, Any]) -> Any:
    """Return the variable named `image`, otherwise the only image-shaped variable, otherwise None."""
    images = {name: variable for name, variable in variables.items() if _is_image_variable(variable)}
    if "image" in images:
        return images["image"]
    if len(images) > 1:
        raise ValueError(f"the file contains several images ({', '.join(images)}); rename the one to read to `image`")
    return next(iter(images.values()), None)


def _parse_figshare_record(variables: dict[str, Any]) -> tuple[str, str]:
    """Extract the tumor type and the patient ID, which are empty if `variables` is not a Figshare record."""
    if "PID" not in variables:
        return "", ""
    patient_array = _to_array(variables["PID"]).ravel()
    has_character_codes = _is_hdf5_dataset(variables["PID"]) and patient_array.dtype.kind == "u"
    to_text = chr if has_character_codes else str
    patient_id = "".join(to_text(element) for element in patient_array.tolist()).strip()
    label = _to_array(variables.get("label", 0)).ravel()[0]
    return _TUMOR_TYPE_BY_FIGSHARE_LABEL.get(label, ""), patient_id


def read_figshare_record(path: str) -> tuple[str, str]:
    """Read the tumor type and the patient ID of a Figshare record, or empty strings for any other MATLAB file."""
    return _parse_figshare_record(_load_variables(files.read_decompressed(path)))


def has_image_variable(path: str) -> bool:
    """Return whether the MATLAB file at `path` contains an image or volume."""
    return _find_image_variable(_load_variables(files.read_decompressed(path))) is not None


def decode_matlab(content: bytes, *, prefer_embedded_mask: bool = False) -> DecodedVolume:
    """Decode the image of a MATLAB file, or with `prefer_embedded_mask` its `tumorMask` if it has one."""
    variables = _load_variables(content)
    has_embedded_mask = _MASK_VARIABLE in variables
    if prefer_embedded_mask and has_embedded_mask:
        variable = variables[_MASK_VARIABLE]
    else:
        variable = _find_image_variable(variables)
    if variable is None:
        raise ValueError("the MATLAB file contains no image")
    check_dimensions(*sorted((*variable.shape, 1)[:3]))
    values = _to_array(variable)
    if values.ndim == 3 and values.shape[2] == 3:
        values = rgb_to_grayscale(values)
    _, patient_id = _parse_figshare_record(variables)
    metadata = ImageMetadata("MATLAB", patient_hash=hash_identifier(patient_id), has_embedded_mask=has_embedded_mask)
    frames = np.moveaxis(np.atleast_3d(values), 2, 0)  # MATLAB has the slice axis last
    return DecodedVolume.from_frames(frames, metadata)
