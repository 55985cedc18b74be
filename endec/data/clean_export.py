"""Export of a split dataset without duplicates or label conflicts, as class directories that other tools load."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from endec.config import DataConfig
from endec.data.duplicates.groups import has_label_conflict
from endec.data.exclusion import ExclusionReason, build_exclusion_table, exclude_samples, select_included
from endec.data.export_names import add_digest_suffixes
from endec.data.image_cache import ImageCache
from endec.data.sources.file_names import get_stem
from endec.data.sources.mask_conflicts import check_mask_conflicts
from endec.data.split import find_duplicate_rows, split_by_group
from endec.io.csv_files import write_table
from endec.io.files import SERIES_SUFFIX, read_bytes
from endec.io.reader import read_image
from endec.io.series_files import find_listed_series, read_series_files
from endec.labels import SPLITS
from endec.runtime.progress import track
from endec.runtime.text import format_count, iter_numbered_names

# The formats that both Keras and torchvision load. All others are converted to PNG.
_EXTENSION_BY_FORMAT = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "BMP": ".bmp"}
_PORTABLE_EXTENSIONS = {".jpeg", *_EXTENSION_BY_FORMAT.values()}
_INVALID_CHARACTER_PATTERN = re.compile(r'[\x00-\x1f<>:"/\\|?*]')
_WINDOWS_DEVICE_NAME_PATTERN = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
_MAX_NAME_LENGTH = 60


def export_clean_split(
    samples: pd.DataFrame, image_cache: ImageCache, output_directory: Path, config: DataConfig, *, name: str
) -> list[str]:
    """Split the grouped `samples`, write them into the empty `output_directory`, and describe them under `name`."""
    check_mask_conflicts(samples)
    samples = _split_and_deduplicate(samples, config)
    manifest = _build_manifest(select_included(samples), image_cache.metadata.format)
    manifest = manifest.assign(path=add_digest_suffixes(manifest.path, samples))
    _write_images(manifest, output_directory)
    exclusions = build_exclusion_table(samples).rename(columns={"path": "origin", "slice": "origin_slice"})
    write_table(output_directory / "left_out.csv", exclusions)
    write_table(output_directory / "manifest.csv", manifest)
    return _format_summary(manifest, len(exclusions), name)


def _split_and_deduplicate(samples: pd.DataFrame, config: DataConfig) -> pd.DataFrame:
    """Split as training does, then exclude label conflicts, even in a predefined test split, and all duplicates."""
    split_samples = split_by_group(samples, val=config.val, test=config.test, seed=config.split_seed)
    split_samples = exclude_samples(split_samples, has_label_conflict(samples), ExclusionReason.LABEL_CONFLICT)
    is_duplicate = split_samples.index.isin(find_duplicate_rows(split_samples))
    return exclude_samples(split_samples, is_duplicate, ExclusionReason.EXPORTED_DUPLICATE)


def _build_manifest(samples: pd.DataFrame, image_formats: pd.Series) -> pd.DataFrame:
    """Build manifest.csv, which has the relative output path of each sample and whether it is converted to PNG."""
    used_class_names: set[str] = set()
    used_stems: set[str] = set()
    directory_by_label = {label: _reserve_name(label, used_class_names) for label in sorted(set(samples.label))}
    is_converted = ~image_formats[samples.index].isin(list(_EXTENSION_BY_FORMAT))
    output_paths = []
    for row_index, path, slice_index, label, split in samples[["path", "slice", "label", "split"]].itertuples():
        stem = get_stem(path.removesuffix(SERIES_SUFFIX))
        if is_converted[row_index] and slice_index is not pd.NA:
            stem += f"_slice{slice_index}"
        file_name = _reserve_name(stem, used_stems) + _select_extension(path, image_formats[row_index])
        output_paths.append(f"{split}/{directory_by_label[label]}/{file_name}")
    return samples[["path", "label", "split", "group", "patient"]].assign(
        path=output_paths, origin=samples.path, origin_slice=samples["slice"], converted=is_converted
    )


def _reserve_name(requested_name: str, used_names: set[str]) -> str:
    """Return a name that is valid on every file system and not in the case-folded `used_names`, and add it to them."""
    base_name = _INVALID_CHARACTER_PATTERN.sub("_", requested_name).strip(". ")[:_MAX_NAME_LENGTH] or "_"
    if _WINDOWS_DEVICE_NAME_PATTERN.fullmatch(base_name):
        base_name += "_"
    unique_name = next(name for name in iter_numbered_names(base_name, "~") if name.casefold() not in used_names)
    used_names.add(unique_name.casefold())
    return unique_name


def _select_extension(path: str, image_format: str) -> str:
    """Return `.png` for a converted file, else the extension of `path` if it is portable, else that of its format."""
    if image_format not in _EXTENSION_BY_FORMAT:
        return ".png"
    extension = os.path.splitext(path)[1]
    return extension if extension.lower() in _PORTABLE_EXTENSIONS else _EXTENSION_BY_FORMAT[image_format]


def _create_slice_reader(paths: list[str]) -> Callable[[str], np.ndarray]:
    """Create a reader for `paths` that scales the files of one DICOM series together, as training does."""
    series_by_path = {path: series for series in find_listed_series(paths) for path in series.file_paths}
    read_series = functools.lru_cache(maxsize=1)(read_series_files)

    def read_slices(path: str) -> np.ndarray:
        """Decode the file at `path` to uint8 slices."""
        stack = read_series(series_by_path[path]).get(path) if path in series_by_path else None
        return (stack or read_image(path)).slices

    return read_slices


def _write_images(manifest: pd.DataFrame, output_directory: Path) -> None:
    """Copy or convert the image of each row of `manifest`, decoding each source file at most once."""
    rows_by_origin = manifest.groupby("origin", sort=False)
    read_slices = _create_slice_reader(manifest.origin[manifest.converted].unique().tolist())
    for origin, rows in track(rows_by_origin, "Exporting", len(rows_by_origin)):
        slices = read_slices(str(origin)) if rows.converted.any() else None
        for relative_path, slice_index in zip(rows.path, rows.origin_slice.fillna(0), strict=True):
            output_path = output_directory / relative_path
            output_path.parent.mkdir(parents=True, exist_ok=True)
            with open(output_path, "xb") as file:
                if slices is None:
                    file.write(read_bytes(str(origin)))
                else:
                    Image.fromarray(slices[slice_index]).save(file, "PNG")


def _format_summary(manifest: pd.DataFrame, excluded_count: int, directory_name: str) -> list[str]:
    """Describe the split sizes, the converted images and the classes that are missing from a split."""
    split_sizes = ", ".join(f"{(manifest.split == split).sum():,} in {split}" for split in SPLITS)
    messages = [
        f"Exported to {directory_name}: {split_sizes}. "
        f"left_out.csv lists {format_count(excluded_count, 'excluded image')}."
    ]
    converted_count = int(manifest.converted.sum())
    if converted_count:
        messages.append(
            f"Converted {format_count(converted_count, 'image')} to PNG, because other tools cannot load the original "
            "format."
        )
    for split in SPLITS:
        missing_classes = sorted(set(manifest.label) - set(manifest.label[manifest.split == split]))
        if missing_classes:
            messages.append(
                f"{split}/ contains no image of {', '.join(missing_classes)}. Tools that derive class indices from "
                "directory names will assign different indices in this split."
            )
    return messages
