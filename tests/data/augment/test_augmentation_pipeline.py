import pytest
from helpers import make_image_directory
from source_helpers import compute_tumor_iou, make_image_mask_pair

from endec.data.augment import AugmentationPipeline
from endec.data.module import ScanDataModule
from endec.errors import EndecError


@pytest.mark.parametrize("seed", range(8))
def test_apply_with_masks_keeps_mask_aligned(seed):
    image, mask = make_image_mask_pair(seed)
    pipeline = AugmentationPipeline(mirror=True, flip=True, rotate=90.0, zoom=0.2, shift=0.1, crop=0.2)
    [(augmented_image, augmented_mask)] = pipeline.apply_with_masks([image], [mask], [seed])
    assert compute_tumor_iou(augmented_image, augmented_mask) > 0.9
    assert compute_tumor_iou(augmented_image, mask) < 0.9


def test_validate_data_rejects_lesions_for_unknown_classes(tmp_path):
    root = make_image_directory(tmp_path, ["a", "b"], 5)
    data_module = ScanDataModule("folder", str(root), augment=AugmentationPipeline(lesions=0.3))
    with pytest.raises(EndecError, match=r"the data has a, b\. Set augment\.lesions=0"):
        data_module.setup()
