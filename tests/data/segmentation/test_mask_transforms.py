import numpy as np
import pytest
from source_helpers import compute_tumor_iou, make_image_mask_pair

from endec.data.segmentation.acquisition_transforms import (
    crop_patch,
    invert_brain_contrast,
    simulate_contrast_agent,
    simulate_low_resolution,
    zoom_out,
)
from endec.data.segmentation.image_operations import ImageMaskPair
from endec.data.segmentation.mask_transforms import (
    add_edema,
    mirror_hemisphere,
    paste_tumor,
    randomize_tumor_intensity,
    shrink_tumor,
)


@pytest.mark.parametrize("seed", range(8))
def test_zoom_out_keeps_mask_aligned(seed):
    image, mask = make_image_mask_pair(seed)
    assert compute_tumor_iou(*zoom_out(image, mask, np.random.default_rng(seed))) > 0.9


@pytest.mark.parametrize("seed", range(8))
def test_crop_patch_keeps_mask_aligned(seed):
    image, mask = make_image_mask_pair(seed)
    assert compute_tumor_iou(*crop_patch(image, mask, 192, np.random.default_rng(seed))) > 0.9


def test_paste_tumor_returns_aligned_mask():
    pasted_pairs = []
    for seed in range(12):
        normal_image, _ = make_image_mask_pair(seed, "normal")
        donor = ImageMaskPair(*make_image_mask_pair(seed + 50))
        pair = paste_tumor(normal_image, donor, np.random.default_rng(seed))
        if pair is not None:
            pasted_pairs.append(pair)
    assert len(pasted_pairs) >= 3
    assert all(image[mask > 127].mean() > 150 for image, mask in pasted_pairs)


@pytest.mark.parametrize("seed", range(8))
def test_add_edema_brightens_only_extended_mask(seed):
    image, mask = make_image_mask_pair(seed, "glioma")
    edema_image, extended_mask = add_edema(image, mask, np.random.default_rng(seed))
    is_edema = (extended_mask > 127) & (mask == 0)
    assert (extended_mask >= mask).all()
    assert edema_image[is_edema].mean() > image[is_edema].mean()
    assert np.abs(edema_image.astype(int) - image)[extended_mask == 0].max() <= 1


@pytest.fixture
def lateral_tumor():
    """A symmetric rectangle of tissue with a tumor in its left half."""
    image, mask = np.zeros((2, 224, 224), np.uint8)
    mask[90:105, 60:75] = 255
    image[30:200, 40:184] = 100
    image[mask > 0] = 220
    return ImageMaskPair(image, mask)


def test_mirror_hemisphere_removes_tumor(lateral_tumor):
    image, mask = mirror_hemisphere(*lateral_tumor, keep_tumor=False)
    assert image.max() == 100
    assert not mask.any()


def test_mirror_hemisphere_duplicates_tumor(lateral_tumor):
    image, mask = mirror_hemisphere(*lateral_tumor, keep_tumor=True)
    assert mask.sum() == 2 * lateral_tumor.mask.sum()
    assert compute_tumor_iou(image, mask) == 1


def test_mirror_hemisphere_rejects_midline_tumor(lateral_tumor):
    midline_mask = np.roll(lateral_tumor.mask, 45, axis=1)
    assert mirror_hemisphere(lateral_tumor.image, midline_mask, keep_tumor=False) is None


def test_shrink_tumor_reduces_tumor_area():
    image, mask = make_image_mask_pair(0, "pituitary")
    assert (shrink_tumor(image, mask, np.random.default_rng(0)) > 160).sum() < 0.2 * (mask > 0).sum()


@pytest.mark.parametrize(("fill_value", "center_value"), [(0, 0), (255, 255), (0, 255)])
def test_mask_transforms_accept_image_without_head(fill_value, center_value):
    rng = np.random.default_rng(0)
    image = np.full((150, 150), fill_value, np.uint8)
    image[70, 70] = center_value
    mask = np.zeros_like(image)
    mask[0, 0] = 255
    outputs = [
        invert_brain_contrast(image, rng),
        simulate_contrast_agent(image, rng),
        simulate_low_resolution(image, rng),
        randomize_tumor_intensity(image, mask, rng),
        shrink_tumor(image, mask, rng),
        *add_edema(image, mask, rng),
        *(paste_tumor(image, ImageMaskPair(image, mask), rng) or ()),
    ]
    for output in outputs:
        assert output.shape == image.shape
        assert output.dtype == np.uint8
