"""The mask cache: the target mask of every sample, decoded once into a memory-mapped file."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from endec.data.cache_keys import compute_cache_key
from endec.data.exclusion import ExclusionReason
from endec.io.discovery import is_large_input
from endec.io.intensity import resize_image
from endec.io.mask_files import MASK_READER_VERSION, read_mask
from endec.io.reader import read_image
from endec.labels import NORMAL
from endec.runtime.disk_cache import get_or_build_verified_entry
from endec.runtime.parallel import map_in_threads
from endec.runtime.progress import track

_MASKS_FILE_NAME = "masks"


@dataclass(frozen=True, eq=False)
class MaskCache:
    """Decoded target masks. Row i of `pixels` and `has_mask` belongs to row i of the samples table.

    `has_mask` is true for a sample with a mask file, and for a normal sample, whose mask is empty.
    """

    path: Path
    image_size: int
    has_mask: np.ndarray

    @cached_property
    def pixels(self) -> np.ndarray:
        """The (N, image_size, image_size) uint8 masks, resized like the images: 255 is tumor, 128 its boundary."""
        shape = (len(self.has_mask), self.image_size, self.image_size)
        return np.asarray(np.memmap(self.path, np.uint8, "r", shape=shape))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the fields, so that another process maps the file instead of receiving a copy."""
        return MaskCache, (self.path, self.image_size, self.has_mask)


class _MaskRequest(NamedTuple):
    """An image file and its mask file, and the row index and the slice index of each sample in them."""

    image_path: str
    mask_path: str
    samples: list[tuple[int, int]]


def open_mask_cache(samples: pd.DataFrame, image_size: int) -> MaskCache:
    """Decode the masks of the entire samples table, or reuse the cache entry if none of the files has changed."""
    is_readable = (samples.exclusion_reason != ExclusionReason.UNREADABLE).to_numpy()
    has_mask_file = (samples["mask"] != "").to_numpy() & is_readable
    is_normal = (samples.label == NORMAL).to_numpy() & is_readable

    samples_by_paths: dict[tuple[str, str], list[tuple[int, int]]] = {}
    rows = zip(samples.path, samples["mask"], samples["slice"].fillna(0), strict=True)
    for row_index, (image_path, mask_path, slice_index) in enumerate(rows):
        if has_mask_file[row_index]:
            samples_by_paths.setdefault((image_path, mask_path), []).append((row_index, int(slice_index)))
    requests = [_MaskRequest(*paths, file_samples) for paths, file_samples in samples_by_paths.items()]

    all_paths = [path for paths in samples_by_paths for path in paths]
    key = compute_cache_key((MASK_READER_VERSION, image_size, len(samples), samples_by_paths), all_paths)
    build = partial(_build_entry, requests=requests, sample_count=len(samples), image_size=image_size)
    directory = get_or_build_verified_entry(f"masks-{key}", build)
    return MaskCache(directory / _MASKS_FILE_NAME, image_size, has_mask_file | is_normal)


def _build_entry(directory: Path, requests: list[_MaskRequest], sample_count: int, image_size: int) -> None:
    """Decode `requests`, and write the masks to `directory`."""
    decoded_files = map_in_threads(
        partial(_decode_masks, image_size=image_size),
        requests,
        is_large=lambda request: is_large_input(request.image_path),
    )
    row_length = image_size**2
    with open(directory / _MASKS_FILE_NAME, "wb") as file:
        file.truncate(sample_count * row_length)  # The file is sparse: most rows are empty and use no disk space.
        for masks in track(decoded_files, "Reading masks", len(requests)):
            for row_index, content in masks:
                file.seek(row_index * row_length)
                file.write(content)


def _decode_masks(request: _MaskRequest, image_size: int) -> list[tuple[int, bytes]]:
    """Return the row index and the resized pixels of each nonempty mask in `request`."""
    masks = read_mask(request.mask_path, read_image(request.image_path).geometry)
    return [
        (row_index, resize_image(masks[slice_index].astype(np.uint8) * 255, image_size).tobytes())
        for row_index, slice_index in request.samples
        if masks[slice_index].any()
    ]
