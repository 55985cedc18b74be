"""The reasons why discovery skips a file, and their descriptions for the user."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum, auto

from endec.io import files
from endec.runtime.text import format_count

_DISPLAYABLE_EXTENSION_PATTERN = re.compile(r"(\.[a-z][a-z0-9]{0,11}){1,2}|\.7z")


class SkipReason(StrEnum):
    """The reason why a file or directory is not an input."""

    UNSUPPORTED_FORMAT = auto()
    NESTED_ARCHIVE = auto()  # a zip archive below the supported nesting depth
    HIDDEN_FILE = auto()
    HIDDEN_DIRECTORY = auto()
    OUTPUT_DIRECTORY = auto()
    SPECIAL_FILE = auto()
    MASK = auto()
    DICOM_SCOUT = auto()
    DICOM_MOSAIC = auto()
    DICOM_SCREENSHOT = auto()
    DICOM_NON_IMAGE = auto()
    DICOM_REPEATED_SLICE = auto()  # another echo or time point at a position that the series already has


# Files with any other reason are described by their extension.
_DESCRIPTIONS = {
    SkipReason.HIDDEN_FILE: "hidden or system file",
    SkipReason.HIDDEN_DIRECTORY: "hidden directory",
    SkipReason.OUTPUT_DIRECTORY: "endec output directory",
    SkipReason.SPECIAL_FILE: "broken link or special file",
    SkipReason.MASK: "mask",
    SkipReason.DICOM_SCOUT: "DICOM scout",
    SkipReason.DICOM_MOSAIC: "DICOM mosaic",
    SkipReason.DICOM_SCREENSHOT: "DICOM screenshot",
    SkipReason.DICOM_NON_IMAGE: "DICOM report or other non-image file",
    SkipReason.DICOM_REPEATED_SLICE: "repeated DICOM slice",
}


def describe_skipped_file(path: str, reason: SkipReason) -> str:
    """Return a singular noun phrase for a skipped file, such as "DICOM scout" or ".txt file"."""
    if reason in _DESCRIPTIONS:
        return _DESCRIPTIONS[reason]
    extension = files.get_extension(path)
    if _DISPLAYABLE_EXTENSION_PATTERN.fullmatch(extension):
        return f"{extension} file"
    return "other file"


def summarize_skipped_paths(skipped_paths: Mapping[SkipReason, Sequence[str]]) -> str:
    """Count `skipped_paths` by description in one sentence, most frequent first, or return "" if there are none."""
    counts = Counter(describe_skipped_file(path, reason) for reason, paths in skipped_paths.items() for path in paths)
    if not counts:
        return ""
    phrases = [format_count(count, description) for description, count in counts.most_common()]
    return f"Skipped: {', '.join(phrases)}."
