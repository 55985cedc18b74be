"""Pixel digests in the names of exported files, by which predictions on an export are matched with its source."""

import os
import re

import pandas as pd

from endec.data.sources.file_names import get_stem

_DIGEST_SUFFIX_PATTERN = re.compile(r"\.([0-9a-f]{16})(?:\.[A-Za-z]+)?$")


def add_digest_suffixes(export_paths: pd.Series, samples: pd.DataFrame) -> pd.Series:
    """Insert the digest before the extension of each of `export_paths` whose name does not identify its source.

    These are the renamed files, or all files if a name repeats in `samples`, which has a row for each index of
    `export_paths`.
    """
    has_repeated_names = samples.path.drop_duplicates().map(get_stem).duplicated().any()
    sources = samples.loc[export_paths.index]
    is_renamed = export_paths.map(os.path.basename) != sources.path.map(os.path.basename)
    suffixed_paths = [
        f"{root}.{digest}{extension}"
        for (root, extension), digest in zip(map(os.path.splitext, export_paths), sources.digest, strict=True)
    ]
    return export_paths.mask(is_renamed | has_repeated_names, pd.Series(suffixed_paths, export_paths.index))


def parse_digest_suffix(path: str) -> str:
    """Return the digest that `add_digest_suffixes` inserted into `path`, or "" if it has none."""
    match = _DIGEST_SUFFIX_PATTERN.search(path)
    return match[1] if match else ""
