"""Pairing of the images in a dataset with their mask files, by name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from endec.data.sources.file_names import get_directory_names, get_stem
from endec.errors import InvalidValueError
from endec.io.decoders.volume_files import FORMAT_BY_EXTENSION
from endec.io.files import get_extension
from endec.io.mask_files import has_mask_signature, is_mask_file
from endec.io.masks.mask_names import MaskNameType, is_mask_directory, parse_mask_name
from endec.runtime.text import format_count

_IMAGE_DIRECTORY_PATTERN = re.compile(r"(?:images?|imgs?|scans?)(?:tr|ts)?")
_SEQUENCE_SUFFIX_PATTERN = re.compile(r"(?:^|[-_. ])(?:t1[-_]?(?:c|ce|gd|n|w)?|t2[fw]?|flair|image|img|scan)$")
_CHANNEL_SUFFIX_PATTERN = re.compile(r"(?<=.)_000\d$")  # nnU-Net's
_IMAGE_PREFIX_PATTERN = re.compile(r"^(?:image|img|scan)[-_. ]?")
_BIDS_SESSION_ENTITY_PATTERN = re.compile(r"(?:sub|ses|space)-.+")
_BIDS_DATASET_DIRECTORY_PATTERN = re.compile(r"(?<![^/])(?:rawdata|derivatives(?:/(?!sub-)[^/]+)?)(?=/(?:sub-|$))")
_SEPARATOR_PATTERN = re.compile(r"[-_. ]")
_DIGIT_RUN_PATTERN = re.compile(r"\d+")


class MaskPairing(NamedTuple):
    """The mask path of each image path that has one, the paths of all masks, and those that endec predicted."""

    mask_by_image: dict[str, str]
    mask_paths: set[str]
    predicted_mask_paths: frozenset[str] = frozenset()


class _ImageKey(NamedTuple):
    """The case-folded location of an image, without directories such as `images` and `masks`."""

    directories: tuple[str, ...]
    stem: str


def is_image_directory(name: str) -> bool:
    """Return whether `name` is a conventional name for a directory of images, such as `imagesTr`."""
    return bool(_IMAGE_DIRECTORY_PATTERN.fullmatch(name.casefold()))


def pair_masks(paths: Iterable[str], root: str) -> MaskPairing:
    """Separate `paths` into images and masks, and match each image with its mask.

    A mask is named after its image (`a_mask.png`, `mask_a.png`), or has the same stem in a mask directory next to the
    image directory. All sequences of a study share one mask: `a_seg` matches `a_t1` and `a_flair`. A mask that endec
    predicted is matched only with an image that has no other mask.
    """
    key_by_path = {path: _build_key(path, root) for path in paths}
    key_by_mask = _find_named_masks(key_by_path, root)
    key_by_image = {path: key for path, key in key_by_path.items() if path not in key_by_mask}
    if not key_by_image:  # files that are all named like masks are images, such as segmented brains
        return MaskPairing({}, set())
    key_by_prediction = _find_predicted_masks(key_by_image)
    key_by_image = {path: key for path, key in key_by_image.items() if path not in key_by_prediction}
    mask_by_image = _match_images(key_by_image, key_by_prediction) | _match_images(key_by_image, key_by_mask)
    return MaskPairing(mask_by_image, {*key_by_mask, *key_by_prediction}, frozenset(key_by_prediction))


def _build_key(path: str, root: str) -> _ImageKey:
    """Build the key of the file `path` from its own stem."""
    names = [name.casefold() for name in get_directory_names(path, root)]
    if "derivatives" in names or "rawdata" in names:
        names = _BIDS_DATASET_DIRECTORY_PATTERN.sub("", "/".join([*names, ""])).split("/")
    directories = tuple(name for name in names if name and not is_mask_directory(name) and not is_image_directory(name))
    return _ImageKey(directories, get_stem(path).casefold())


def _find_named_masks(key_by_path: Mapping[str, _ImageKey], root: str) -> dict[str, _ImageKey | None]:
    """Map each mask path to the key of the image that it names, or to None if it does not mark a tumor."""
    key_by_mask: dict[str, _ImageKey | None] = {}
    key_by_ambiguous_path = {}
    image_directories = set()
    for path, key in key_by_path.items():
        mask_name = parse_mask_name(key.stem)
        image_key = key._replace(stem=mask_name.image_stem) if mask_name else key
        name_type = mask_name.name_type if mask_name else None
        if name_type == MaskNameType.ANATOMY:
            key_by_mask[path] = None
        elif name_type == MaskNameType.TUMOR or any(map(is_mask_directory, get_directory_names(path, root))):
            key_by_mask[path] = image_key
        elif name_type == MaskNameType.AMBIGUOUS:
            key_by_ambiguous_path[path] = image_key
        else:
            image_directories.add(key.directories)
    all_keys = set(key_by_path.values())
    # A directory of only such names, as in `lesion_1.png`, holds images, and is not decoded.
    for path, image_key in key_by_ambiguous_path.items():
        has_image = image_key.directories in image_directories or image_key in all_keys
        if has_image and is_mask_file(path):
            key_by_mask[path] = image_key
    return key_by_mask


def _find_predicted_masks(key_by_image: Mapping[str, _ImageKey]) -> dict[str, _ImageKey]:
    """Find the outputs of `predict --masks`, which have the stem of their image and another extension."""
    non_png_stems = {key.stem for path, key in key_by_image.items() if get_extension(path) != ".png"}
    key_by_prediction = {}
    for path, key in key_by_image.items():
        image_stem = get_stem(key.stem)  # the mask of a.jpg is a.jpg.png if the name a.png is taken
        is_candidate = key.stem in non_png_stems or image_stem in non_png_stems
        if is_candidate and has_mask_signature(path) and is_mask_file(path):
            key_by_prediction[path] = key._replace(stem=image_stem)
    return key_by_prediction


def _match_images(key_by_image: Mapping[str, _ImageKey], key_by_mask: Mapping[str, _ImageKey | None]) -> dict[str, str]:
    """Map each image path to the mask with its most specific key, or raise `InvalidValueError` if several have it."""
    masks_by_key = defaultdict(list)
    for mask_path, mask_key in key_by_mask.items():
        if mask_key is not None:
            masks_by_key[mask_key].append(mask_path)
    if not masks_by_key:
        return {}
    study_keys = _find_study_keys(key_by_image.values(), masks_by_key)

    mask_by_image = {}
    for image_path, image_key in key_by_image.items():
        candidate_keys = _list_candidate_keys(image_path, image_key) + study_keys.get(image_key.directories, [])
        matching_paths = next((masks_by_key[key] for key in candidate_keys if key in masks_by_key), [])
        if len(matching_paths) > 1:
            raise InvalidValueError(
                f"{image_path} has two masks, {matching_paths[0]} and {matching_paths[1]}. Remove one, or select one "
                "in the `mask` column of a manifest."
            )
        if matching_paths:
            mask_by_image[image_path] = matching_paths[0]
    return mask_by_image


def _list_candidate_keys(image_path: str, image_key: _ImageKey) -> list[_ImageKey]:
    """List the keys that the mask of an image may have, most specific first."""
    directories, stem = image_key
    stems = [stem, _SEQUENCE_SUFFIX_PATTERN.sub("", stem), _IMAGE_PREFIX_PATTERN.sub("", stem)]
    # Elsewhere, a_0001.png and a_0002.png are slices, which do not share a mask.
    is_volume = get_extension(image_path) in FORMAT_BY_EXTENSION
    if is_volume or is_image_directory(os.path.basename(os.path.dirname(image_path))):
        stems.append(_CHANNEL_SUFFIX_PATTERN.sub("", stem))
    if is_volume and stem.startswith("sub-"):
        stems.append("_".join(filter(_BIDS_SESSION_ENTITY_PATTERN.fullmatch, stem.split("_"))))
    series_keys = [_ImageKey((*directories, stem), name) for name in ("", stem)]  # inside a DICOM series' directory
    return [*(_ImageKey(directories, name) for name in stems), *series_keys]


def _find_study_keys(
    image_keys: Iterable[_ImageKey], mask_keys: Iterable[_ImageKey]
) -> dict[tuple[str, ...], list[_ImageKey]]:
    """Map each directory whose images are the sequences of one study to the keys of the masks of that study."""
    studies_by_directory = defaultdict(set)
    for directories, stem in image_keys:
        studies_by_directory[directories].add(_SEQUENCE_SUFFIX_PATTERN.sub("", stem))
    keys_by_directory = defaultdict(list)
    for mask_key in mask_keys:
        studies = studies_by_directory[mask_key.directories]
        if len(studies) == 1 and _is_mask_of_study(mask_key, *studies):
            keys_by_directory[mask_key.directories].append(mask_key)
    return {directories: keys for directories, keys in keys_by_directory.items() if len(keys) == 1}


def _is_mask_of_study(mask_key: _ImageKey, study: str) -> bool:
    """Return whether a mask belongs to `study`, the only one in its directory, although their names differ."""
    directories, stem = mask_key
    if not stem:
        return True
    if study.startswith("sub-"):
        return False  # BIDS names are matched by their entities
    mask_tokens = _SEPARATOR_PATTERN.split(stem)
    if _SEPARATOR_PATTERN.split(study)[: len(mask_tokens)] == mask_tokens:
        return True
    # BraTS 2020 has W39_1998.09.19_Segm.nii in BraTS20_Training_355/. A name of the same form is another study's.
    has_same_form = _DIGIT_RUN_PATTERN.sub("", stem).startswith(_DIGIT_RUN_PATTERN.sub("", study))
    return directories[-1:] == (study,) and not has_same_form


def format_pairing_message(mask_by_image: Mapping[str, str]) -> str:
    """Describe the paired masks with an example, or return "" if there are none."""
    if not mask_by_image:
        return ""
    image_path, mask_path = next(iter(mask_by_image.items()))
    common_directory = os.path.commonpath([image_path, mask_path])
    return (
        f"Found masks for {format_count(len(mask_by_image), 'input')}. They are used as masks, not as images, such as "
        f"{os.path.relpath(mask_path, common_directory)} for {os.path.relpath(image_path, common_directory)}."
    )
