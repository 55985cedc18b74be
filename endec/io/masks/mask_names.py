"""The naming conventions of masks, shared by the commands that pair masks and those that skip them."""

import re
from enum import Enum, auto
from typing import NamedTuple

_SEPARATOR = r"[-_. ]"
_TUMOR_WORD = r"(?:tumou?r|lesion)"
_MASK_WORD = (
    rf"(?:(?:{_TUMOR_WORD}|manual|automated_approx){_SEPARATOR}?)?"
    r"(?:mask|seg|segm|segmentation(?:[-.](?:seg|label))?|glistrboost(?:_manuallycorrected)?)"
)
_AMBIGUOUS_WORD = rf"(?:(?:{_TUMOR_WORD}{_SEPARATOR}?)?(?:labels?|labelmap|roi)|gt|ground{_SEPARATOR}?truth|lesion)"
_BIDS_SUFFIX = "mask|roi|seg|dseg|probseg"
_BIDS_MASK_PATTERN = re.compile(rf"(?P<entities>sub-[a-z0-9]+(?:_.+)?)_(?P<suffix>{_BIDS_SUFFIX})")
_BIDS_MASK_ENTITY_PATTERN = re.compile(r"_(?:(?:label|desc|seg)-[^_]+|space-(?:orig|native|individual)|lesion|tumou?r)")
_ANATOMY_PATTERN = re.compile(
    rf".*(?:brain|head|skull){_SEPARATOR}?mask|(?:.*[-_+])?aseg"
    rf"|sub-.*_(?:label|desc)-(?:brain|head|gm|wm|csf)_(?:{_BIDS_SUFFIX})"
)
# The stem of the image is in the group `before` for `a_mask`, and in the group `after` for `mask_a`.
_MASK_PATTERN = re.compile(
    rf"(?P<before>.*?)(?:^|{_SEPARATOR}){_MASK_WORD}"
    rf"|{_MASK_WORD}{_SEPARATOR}?(?P<after>(?![a-z]).*|(?<={_SEPARATOR}).*)"
)
_AMBIGUOUS_PATTERN = re.compile(
    rf"(?P<before>.*?)(?:^|{_SEPARATOR}){_AMBIGUOUS_WORD}|{_AMBIGUOUS_WORD}{_SEPARATOR}(?P<after>.+)"
)
_KEYWORD_PATTERN = re.compile(
    rf"(?P<before>.*?){_SEPARATOR}?(?:mask|(?<![a-z])(?:segm?|segmentation|label)s?(?![a-z]))"
)
_MASK_DIRECTORY_PATTERN = re.compile(rf"(?:{_MASK_WORD}s?|labels?|annotations?|gt|ground[-_ ]?truth)(?:tr|ts)?")


class MaskNameType(Enum):
    """What a file name says about a mask."""

    TUMOR = auto()
    ANATOMY = auto()  # a mask of the brain or of a tissue class
    AMBIGUOUS = auto()  # also a possible name of an image, so the content decides


class MaskName(NamedTuple):
    """The type of a mask name, and the case-folded stem of the image that it refers to, which may be empty."""

    name_type: MaskNameType
    image_stem: str = ""


def parse_mask_name(stem: str) -> MaskName | None:
    """Parse a file name without its extension, or return None if it is not that of a mask."""
    stem = stem.casefold()
    if _ANATOMY_PATTERN.fullmatch(stem):
        return MaskName(MaskNameType.ANATOMY)
    bids_match = _BIDS_MASK_PATTERN.fullmatch(stem)
    if bids_match:
        if bids_match["suffix"] in ("dseg", "probseg") and not re.search(_TUMOR_WORD, stem):
            return MaskName(MaskNameType.ANATOMY)
        image_stem = _BIDS_MASK_ENTITY_PATTERN.sub("", bids_match["entities"])
        is_ambiguous = bids_match["suffix"] == "roi" and image_stem == bids_match["entities"]
        return MaskName(MaskNameType.AMBIGUOUS if is_ambiguous else MaskNameType.TUMOR, image_stem)
    for name_type, pattern in ((MaskNameType.TUMOR, _MASK_PATTERN), (MaskNameType.AMBIGUOUS, _AMBIGUOUS_PATTERN)):
        match = pattern.fullmatch(stem)
        if match:
            return MaskName(name_type, match["before"] or match["after"] or "")
    keyword_match = _KEYWORD_PATTERN.match(stem)
    return MaskName(MaskNameType.AMBIGUOUS, keyword_match["before"]) if keyword_match else None


def is_mask_directory(name: str) -> bool:
    """Return whether `name` is a conventional name for a directory of masks, such as `labelsTr`."""
    return bool(_MASK_DIRECTORY_PATTERN.fullmatch(name.casefold()))
