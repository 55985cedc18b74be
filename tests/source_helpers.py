"""Helpers for the tests of the dataset sources and the mask-based transforms."""

import numpy as np

from endec.data.sources.phantom import generate_phantom_with_mask

CRYSTAL_CLEAN_DIRECTORIES = [
    "Data/Normal",
    "Data/Tumor/glioma_tumor",
    "Data/Tumor/meningioma_tumor",
    "Data/Tumor/pituitary_tumor",
]

TUMOR_MASK = np.zeros((224, 224), np.uint8)
TUMOR_MASK[28:84, 112:196] = 255  # off center, so that a flip or a transposition changes it


def write_text_files(root, text_by_name):
    """Write the files of `text_by_name` below `root`, and return `root` as a string."""
    for name, text in text_by_name.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


def create_empty_files(root, *names):
    """Create empty files below `root`, which suffice because listing samples decodes no image."""
    return write_text_files(root, dict.fromkeys(names, ""))


def join_messages(sample_set):
    return " ".join(sample_set.messages)


def make_image_mask_pair(seed, label="meningioma"):
    """Return a phantom and its uint8 mask."""
    image, mask = generate_phantom_with_mask(label, np.random.default_rng(seed))
    return image, mask.astype(np.uint8) * 255


def compute_tumor_iou(image, mask):
    """Compute the intersection over union of `mask` and the bright pixels, which in a phantom are the tumor."""
    is_bright = image > 160
    is_masked = mask > 127
    return (is_bright & is_masked).sum() / (is_bright | is_masked).sum()
