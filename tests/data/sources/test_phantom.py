from endec.data.duplicates.groups import load_samples
from endec.data.segmentation.mask_cache import open_mask_cache
from endec.data.sources import find_samples


def test_phantom_masks_cover_tumors():
    samples, image_cache = load_samples(find_samples("phantom", phantoms=2).table, 224)
    mask_cache = open_mask_cache(samples, 224)
    assert mask_cache.has_mask.all()
    assert mask_cache.pixels.any(axis=(1, 2)).tolist() == (samples.label != "normal").tolist()
    for row_index in samples.index[samples.label == "meningioma"]:
        assert image_cache.pixels[row_index][mask_cache.pixels[row_index] > 0].mean() > 180
