"""Canonical class and split names, and the spellings that datasets use for them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

NORMAL = "normal"
TUMOR = "tumor"
TUMOR_TYPES = ("glioma", "meningioma", "pituitary")
BINARY_CLASSES = (NORMAL, TUMOR)
SPLITS = ("train", "val", "test")

_CLASS_BY_SPELLING = {
    **dict.fromkeys(["normal", "no", "notumor", "nontumor", "healthy"], NORMAL),
    **dict.fromkeys(["tumor", "yes", "braintumor"], TUMOR),
    **{tumor_type: tumor_type for tumor_type in TUMOR_TYPES},
    **{f"{tumor_type}tumor": tumor_type for tumor_type in TUMOR_TYPES},
}
_SPLIT_BY_SPELLING = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_SPLIT_SUFFIX = re.compile(r"(set|data|images|imgs|labels)$")
_INTEGER_WITH_DECIMALS = re.compile(r"^(-?\d+)[.,]0{1,2}$")


def _normalize_spelling(name: str) -> str:
    """Remove case, separators and British spelling from `name`."""
    folded_name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_-]+", "", folded_name).replace("tumour", "tumor")


def normalize_class_name(name: str) -> str | None:
    """Return the canonical class that `name` spells, such as `normal` for `no_tumor`, or None."""
    return _CLASS_BY_SPELLING.get(_normalize_spelling(name))


def normalize_split_name(name: str) -> str | None:
    """Return the split that `name` spells, such as `train` for `Training set`, or None."""
    return _SPLIT_BY_SPELLING.get(_SPLIT_SUFFIX.sub("", _normalize_spelling(name)))


def _strip_zero_decimals(name: str) -> str:
    """Convert `1.0` and `1,0`, as spreadsheets and pandas write the class 1, back to `1`."""
    return _INTEGER_WITH_DECIMALS.sub(r"\1", name.strip())


def _get_class_key(name: str) -> str:
    """Return a key that is equal for all spellings of one class."""
    name = _strip_zero_decimals(unicodedata.normalize("NFKC", name))
    return normalize_class_name(name) or re.sub(r"[\s_]+", " ", name.casefold()).strip()


def map_labels_to_classes(labels: Iterable[str], classes: Iterable[str] = ()) -> dict[str, str]:
    """Map each label to the matching name in `classes`, else to its canonical class, else to its first spelling."""
    class_by_key = {_get_class_key(name): name for name in classes}
    class_by_label = {}
    for label in labels:
        default_name = normalize_class_name(label) or _strip_zero_decimals(label)
        class_by_label[label] = class_by_key.setdefault(_get_class_key(label), default_name)
    return class_by_label


def sort_classes(classes: Iterable[str]) -> list[str]:
    """Sort the unique classes alphabetically. Of two classes `normal` is first, as the second is the positive one."""
    names = sorted(set(classes))
    if len(names) == len(BINARY_CLASSES):
        names.sort(key=lambda name: name != NORMAL)
    return names


def get_normal_index(classes: Sequence[str]) -> int | None:
    """Return the index of `normal` in `classes`, or None if it is absent."""
    return classes.index(NORMAL) if NORMAL in classes else None


def to_binary_label(label: str, *, keep_unknown: bool = False) -> str:
    """Collapse every class other than `normal` to `tumor`. The empty label of an unlabeled sample stays empty.

    With `keep_unknown`, only the `TUMOR_TYPES` are collapsed, for labels that may have another meaning.
    """
    if label in (NORMAL, ""):
        return label
    if keep_unknown and label not in TUMOR_TYPES:
        return label
    return TUMOR
