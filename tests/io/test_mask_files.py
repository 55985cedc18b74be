import itertools

import matplotlib.image
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from helpers import make_phantom, save_image, save_series
from io_helpers import AFFINES, TUMOR_INTENSITY, TUMOR_MASK, TUMOR_VOXELS, save_uint8_nifti
from mask_helpers import RAS_TO_LPS, save_segmentation
from nibabel.affines import from_matvec
from PIL import Image
from scipy import ndimage

from endec.io.mask_files import is_mask_file, read_mask, read_target_mask
from endec.io.mask_writer import write_mask
from endec.io.read_errors import UnreadableError
from endec.io.reader import read_image

PLANE_MASK = np.zeros((224, 224), np.uint8)
PLANE_MASK[60:100, 112:160] = 1
TWO_LABELS = PLANE_MASK * (1 + (np.arange(224) >= 136)).astype(np.uint8)


@pytest.fixture
def oblique_stack(tmp_path):
    return read_image(save_uint8_nifti(tmp_path / "a.nii", TUMOR_VOXELS, AFFINES["oblique"]))


@pytest.fixture
def phantom_stack(tmp_path):
    return read_image(str(save_image(tmp_path / "a.png", make_phantom(0))))


def save_volume(path, voxels, affine):
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    return str(path)


def translate_affine(affine, offset):
    return affine @ from_matvec(np.eye(3), offset)


def assert_marks_tumor(path, stack):
    assert np.array_equal(read_mask(str(path), stack.geometry), stack.slices == TUMOR_INTENSITY)


def save_nrrd(path, layers, affine):
    """Write `layers` (x, y, z, C) as a vector image, as 3D Slicer does for overlapping segments."""
    lps = RAS_TO_LPS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image = SimpleITK.GetImageFromArray(layers.transpose(2, 1, 0, 3), isVector=True)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    SimpleITK.WriteImage(image, path)
    return str(path)


def save_encoded_mask(directory, mask, affine, encoding, rng):
    """Write the boolean `mask` in `encoding`, with random labels or probabilities, and return the path."""
    labels = (mask * rng.choice([1, 2, 4], mask.shape)).astype(np.uint8)
    layers = (labels[..., None] == [1, 2, 4]).astype(np.uint8)
    probabilities = np.where(mask, rng.uniform(0.51, 1, mask.shape), rng.uniform(0, 0.09, mask.shape))
    if encoding == "nrrd_layers":
        return save_nrrd(directory / "mask.seg.nrrd", layers, affine)
    if encoding.startswith("dicom"):
        return save_segmentation(directory / "mask.dcm", layers, affine, fractional=encoding == "dicom_fractional")
    voxels_by_encoding = {
        "labels": labels,
        "255": mask * np.uint8(255),
        "nan_background": np.where(mask, 1, np.nan),
        "probabilities": probabilities,
        "uint8_probabilities": np.rint(probabilities * 255).astype(np.uint8),
        "layers": layers,
        "one_hot": (labels[..., None] == [0, 1, 2, 4]).astype(np.uint8),
        "softmax": np.stack([1 - probabilities, probabilities / 2, probabilities / 2], axis=-1),
    }
    return save_volume(directory / "mask.nii.gz", voxels_by_encoding[encoding], affine)


VOLUME_ENCODINGS = [
    *("labels", "255", "nan_background", "probabilities", "uint8_probabilities", "layers", "one_hot", "softmax"),
    *("nrrd_layers", "dicom_binary", "dicom_fractional"),
]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("encoding", VOLUME_ENCODINGS)
def test_read_mask_is_invariant_to_orientation_crop_and_encoding(tmp_path, encoding, seed):
    rng = np.random.default_rng([seed, VOLUME_ENCODINGS.index(encoding)])
    affine = AFFINES[rng.choice(list(AFFINES))]
    mask = np.zeros(TUMOR_MASK.shape, bool)
    mask[4:10, 9:19, 3:10] = rng.random((6, 10, 7)) < 0.3
    mask[..., 5:7] = False  # two lesions, so that a DICOM segmentation has a gap
    voxels = np.where(mask, TUMOR_INTENSITY, TUMOR_VOXELS % 100).astype(np.uint8)
    if seed % 2:
        stack = read_image(str(save_series(tmp_path / "series", voxels, affine)))
    else:
        stack = read_image(save_volume(tmp_path / "a.nii", voxels, affine))

    padding = 2
    image = nibabel.Nifti1Image(np.pad(mask, padding).astype(np.uint8), translate_affine(affine, [-padding] * 3))
    (bounds,) = ndimage.find_objects(np.asarray(image.dataobj))
    crop = [slice(rng.integers(axis.start + 1), axis.stop + rng.integers(12)) for axis in bounds]
    image = image.slicer[*crop].as_reoriented(np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)]))

    assert_marks_tumor(save_encoded_mask(tmp_path, np.asarray(image.dataobj) > 0, image.affine, encoding, rng), stack)


@pytest.mark.parametrize("axis_order", list(itertools.permutations(range(3))))
def test_read_mask_accepts_any_axis_order(tmp_path, oblique_stack, axis_order):
    mask_image = nibabel.Nifti1Image(TUMOR_MASK.astype(np.uint8) * 4, AFFINES["oblique"])
    nibabel.save(mask_image.as_reoriented(np.column_stack([axis_order, [-1, 1, -1]])), tmp_path / "mask.nii")
    assert_marks_tumor(tmp_path / "mask.nii", oblique_stack)


def test_read_mask_uses_origin_of_mask_with_same_shape(tmp_path, oblique_stack):
    shifted_mask = np.roll(TUMOR_MASK, (-2, 3), axis=(0, 2))
    affine = translate_affine(AFFINES["oblique"], [2, 0, -3])
    assert_marks_tumor(save_uint8_nifti(tmp_path / "mask.nii", shifted_mask, affine), oblique_stack)


def test_read_mask_resamples_other_voxel_size(tmp_path, oblique_stack):
    affine = AFFINES["oblique"] @ from_matvec(np.eye(3) / 2, [-0.25] * 3)
    fine_mask = np.kron(TUMOR_MASK, np.ones((2, 2, 2)))
    assert_marks_tumor(save_uint8_nifti(tmp_path / "mask.nii", fine_mask, affine), oblique_stack)


@pytest.mark.parametrize("affine", [np.eye(4), RAS_TO_LPS, np.diag([1, 1, 3, 1]), None])
def test_read_mask_accepts_placeholder_affine(tmp_path, oblique_stack, affine):
    assert_marks_tumor(save_uint8_nifti(tmp_path / "mask.nii", TUMOR_MASK, affine), oblique_stack)


def test_read_mask_accepts_image_with_placeholder_affine(tmp_path):
    stack = read_image(save_uint8_nifti(tmp_path / "a.nii", TUMOR_VOXELS, np.eye(4)))
    assert_marks_tumor(save_uint8_nifti(tmp_path / "mask.nii", TUMOR_MASK, AFFINES["oblique"]), stack)


@pytest.mark.parametrize("start", [0, 2])
@pytest.mark.parametrize("transform_name", ["sform", "qform"])
def test_read_mask_matches_either_transform_of_image(tmp_path, transform_name, start):
    transforms = {"sform": AFFINES["oblique"], "qform": AFFINES["flipped"]}
    image = nibabel.Nifti1Image(TUMOR_VOXELS, transforms["sform"])
    image.set_qform(transforms["qform"], "scanner")
    nibabel.save(image, tmp_path / "a.nii")
    affine = translate_affine(transforms[transform_name], [start, 0, 0])
    path = save_uint8_nifti(tmp_path / "mask.nii", TUMOR_MASK[start:], affine)
    assert_marks_tumor(path, read_image(str(tmp_path / "a.nii")))


def test_read_mask_ignores_stale_qform_of_mask(tmp_path, oblique_stack):
    image = nibabel.Nifti1Image(np.roll(TUMOR_MASK, -2, axis=0).astype(np.uint8), None)
    image.set_qform(AFFINES["oblique"], "scanner")
    image.set_sform(translate_affine(AFFINES["oblique"], [2, 0, 0]), "aligned")
    nibabel.save(image, tmp_path / "mask.nii")
    assert_marks_tumor(tmp_path / "mask.nii", oblique_stack)


def test_read_mask_aligns_mask_on_series_with_gaps(tmp_path):
    directory = save_series(tmp_path / "series", TUMOR_VOXELS, AFFINES["flipped"])
    for path in directory.iterdir():
        if pydicom.dcmread(path).ImagePositionPatient[2] in (26, -2):
            path.unlink()
    path = save_uint8_nifti(tmp_path / "mask.nii", TUMOR_MASK, AFFINES["flipped"])
    assert_marks_tumor(path, read_image(str(directory)))


def test_read_mask_aligns_segmentation_on_single_file_of_series(tmp_path):
    directory = save_series(tmp_path / "series", TUMOR_VOXELS, AFFINES["oblique"])
    mask_path = save_segmentation(tmp_path / "mask.dcm", TUMOR_MASK[..., None], AFFINES["oblique"])
    for path in directory.iterdir():
        assert_marks_tumor(mask_path, read_image(str(path)))


@pytest.mark.parametrize("scale", [1, 255])
def test_read_mask_thresholds_interpolated_mask(tmp_path, oblique_stack, scale):
    values = ndimage.shift(TUMOR_MASK.astype(np.float32) * scale, (0.2, 0.2, 0.1), order=3)
    assert_marks_tumor(save_volume(tmp_path / "mask.nii", values, AFFINES["oblique"]), oblique_stack)


def test_read_mask_rejects_shape_mismatch_without_world_coordinates(tmp_path, oblique_stack):
    path = save_uint8_nifti(tmp_path / "mask.nii", TUMOR_MASK[..., 1:], np.eye(4))
    expected_message = r"mask\.nii: the mask has shape 20 x 24 x 15, but its image has shape 20 x 24 x 16"
    with pytest.raises(UnreadableError, match=expected_message):
        read_mask(path, oblique_stack.geometry)


@pytest.mark.parametrize("affine", [AFFINES["thick_sagittal"], translate_affine(AFFINES["oblique"], [0, 0, 40])])
def test_read_mask_rejects_mask_outside_image(tmp_path, oblique_stack, affine):
    path = save_uint8_nifti(tmp_path / "mask.nii", TUMOR_MASK, affine)
    with pytest.raises(UnreadableError, match="outside its image"):
        read_mask(path, oblique_stack.geometry)


def save_palette_image(path, indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette)
    image.save(path)


def save_colors(path, colors):
    save_image(path, np.array(colors, np.uint8)[TWO_LABELS])


def save_layers(path):
    frames = [Image.fromarray(np.uint8(255) * (label == TWO_LABELS)) for label in (1, 2)]
    frames[0].save(path, save_all=True, append_images=frames[1:])


COMPRESSION_NOISE = np.random.default_rng(0).integers(0, 3, PLANE_MASK.shape, np.uint8)
IMAGE_WRITERS = {
    "labels.png": lambda path: save_image(path, TWO_LABELS),
    "bilevel.png": lambda path: save_image(path, PLANE_MASK > 0),
    "16_bit.png": lambda path: save_image(path, TWO_LABELS.astype(np.uint16) * 1000),
    "inverted.png": lambda path: save_image(path, 255 - PLANE_MASK * 255),
    "noisy.png": lambda path: save_image(path, np.where(PLANE_MASK, 255 - COMPRESSION_NOISE, COMPRESSION_NOISE)),
    "viridis.png": lambda path: matplotlib.image.imsave(path, TWO_LABELS),
    "viridis_probabilities.png": lambda path: matplotlib.image.imsave(path, PLANE_MASK + COMPRESSION_NOISE / 100),
    "palette.png": lambda path: save_palette_image(path, TWO_LABELS, [68, 1, 84, 253, 231, 36, 0, 0, 0]),
    "palette.gif": lambda path: save_palette_image(path, 2 - TWO_LABELS, [255, 0, 0, 0, 255, 0, 9, 9, 9]),
    "channels.png": lambda path: save_colors(path, [[0, 0, 0], [1, 0, 0], [0, 0, 1]]),
    "white_background.png": lambda path: save_colors(path, [[255, 255, 255], [255, 0, 0], [0, 0, 0]]),
    "alpha.png": lambda path: save_colors(path, [[9, 9, 9, 0], [0, 0, 0, 255], [255, 0, 0, 100]]),
    "probabilities.tif": lambda path: save_image(path, PLANE_MASK * np.float32(0.6) + np.float32(0.2)),
    "layers.tif": save_layers,
    "binary.jpg": lambda path: save_image(path, PLANE_MASK * 255),
    "labels.jpg": lambda path: save_image(path, np.array([0, 85, 255], np.uint8)[TWO_LABELS], quality=90),
    "zero_one.jpg": lambda path: save_image(path, PLANE_MASK, quality=100),
}


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_read_target_mask_is_invariant_to_image_encoding(tmp_path, phantom_stack, name):
    IMAGE_WRITERS[name](tmp_path / name)
    assert np.array_equal(read_target_mask(str(tmp_path / name), phantom_stack)[0], PLANE_MASK > 0)


def test_read_mask_accepts_mask_with_margin_of_its_image(tmp_path):
    stack = read_image(str(save_image(tmp_path / "a.png", np.pad(make_phantom(0), 40, constant_values=255))))
    path = save_image(tmp_path / "mask.png", np.pad(PLANE_MASK * 255, 40, constant_values=255))
    assert np.array_equal(read_mask(str(path), stack.geometry)[0], PLANE_MASK > 0)


def test_read_mask_keeps_black_background_if_tumor_covers_most_of_border(tmp_path, phantom_stack):
    mask = np.full((224, 224), 255, np.uint8)
    mask[:60] = 0
    path = save_image(tmp_path / "mask.png", mask)
    assert np.array_equal(read_mask(str(path), phantom_stack.geometry)[0], mask > 0)


def test_read_mask_rejects_image(tmp_path, phantom_stack):
    with pytest.raises(UnreadableError, match="continuous intensities"):
        read_mask(str(tmp_path / "a.png"), phantom_stack.geometry)


@pytest.mark.parametrize(
    ("mask", "expected_message"),
    [
        (1 - PLANE_MASK, "covers the air"),
        (np.pad(np.ones((12, 12)), (0, 212)), "covers the air"),
        (PLANE_MASK + 1, "covers the entire image"),
    ],
)
def test_read_target_mask_rejects_implausible_mask(tmp_path, phantom_stack, mask, expected_message):
    path = save_uint8_nifti(tmp_path / "mask.nii", mask.T[..., None], None)
    with pytest.raises(UnreadableError, match=expected_message):
        read_target_mask(path, phantom_stack)


def test_read_target_mask_accepts_dark_lesion(tmp_path):
    stack = read_image(str(save_image(tmp_path / "a.png", make_phantom(0) * (1 - PLANE_MASK))))
    assert read_target_mask(str(save_image(tmp_path / "mask.png", PLANE_MASK)), stack).any()


@pytest.mark.parametrize("name", ["a_Segm.png", "a_gt.png", "sub-1_label-lesion_roi.png", "masks/a.png", "a_mask.jpg"])
def test_is_mask_file_requires_label_map(tmp_path, name):
    assert is_mask_file(str(save_image(tmp_path / name, PLANE_MASK * 255)))
    assert not is_mask_file(str(save_image(tmp_path / name, make_phantom(0))))


def test_is_mask_file_recognizes_predicted_mask(tmp_path, phantom_stack):
    write_mask(tmp_path / "b.png", PLANE_MASK[None] > 0, phantom_stack.geometry)
    assert is_mask_file(str(tmp_path / "b.png"))
