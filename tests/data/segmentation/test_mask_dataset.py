import pytest
from helpers import CLASSES

from endec.data.augment import AugmentationPipeline
from endec.data.module import ScanDataModule

MASK_TRANSFORM_PROBABILITIES = dict.fromkeys(
    ["paste", "recolour", "oedema", "halves", "shrink", "invert", "enhance", "coarsen", "narrow"], 0.5
)
PATCH_SIZE = 128


def load_first_epoch():
    pipeline = AugmentationPipeline(rotate=20.0, crop=0.3, patch=PATCH_SIZE, **MASK_TRANSFORM_PROBABILITIES)
    data_module = ScanDataModule("phantom", phantoms=12, balance="masks", masks=True, augment=pipeline)
    data_module.setup()
    return list(data_module.train_dataloader())


@pytest.fixture(scope="module")
def batches():
    return load_first_epoch()


def test_mask_dataset_is_deterministic(batches):
    for batch, repeated_batch in zip(batches, load_first_epoch(), strict=True):
        assert all(batch[key].equal(repeated_batch[key]) for key in batch)


def test_mask_dataset_returns_patches(batches):
    assert {batch["images"].shape[-1] for batch in batches} == {PATCH_SIZE}


def test_mask_dataset_targets_match_masks(batches):
    for batch in batches:
        has_tumor = batch["masks"].flatten(1).any(dim=1).bool()
        assert has_tumor.equal(batch["targets"] != CLASSES.index("normal"))


def test_mask_dataset_flags_randomized_tumor_intensity(batches):
    assert not all(batch["has_original_intensity"].all() for batch in batches)
