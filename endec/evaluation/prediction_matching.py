"""Matching of the paths in external predictions with those of a dataset."""

import itertools
import os
from collections.abc import Collection

import pandas as pd

from endec.data.export_names import parse_digest_suffix
from endec.data.sources.file_names import get_stem
from endec.data.sources.path_resolver import PathIndex, split_path
from endec.errors import InvalidValueError, format_item_list
from endec.io.input_names import format_slice_name
from endec.runtime.paths import to_absolute_path


def check_unique_predictions(csv_path: str, predictions: pd.DataFrame) -> None:
    """Raise `InvalidValueError` if an image has several predictions with the same seed."""
    duplicates = predictions[predictions.duplicated(["path", "slice", "seed"])]
    if not duplicates.empty:
        raise InvalidValueError(
            f"{csv_path} has several predictions for one image. If they are from different seeds, add a `seed` column."
            + format_item_list(map(format_slice_name, duplicates.path, duplicates["slice"], strict=True))
        )


def _has_repeated_file_name(paths: Collection[str]) -> bool:
    """Return whether two of the unique `paths` have the same last component."""
    return len({split_path(path)[-1:] for path in paths}) < len(paths)


def _count_ignorable_components(predicted_paths: Collection[str], reference_paths: Collection[str]) -> int:
    """Return how many leading components of a predicted path may differ from its reference path.

    If file names repeat, as `1.png` does in every class, only the directories common to all predicted paths may differ.
    """
    path_components = [split_path(path) for path in predicted_paths]
    if not _has_repeated_file_name(predicted_paths) and not _has_repeated_file_name(reference_paths):
        return max(map(len, path_components))
    names_by_depth = zip(*path_components, strict=False)
    return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, names_by_depth)))


def _match_exported_paths(paths: Collection[str], references: pd.DataFrame) -> pd.DataFrame:
    """Return the `path` and `slice` of the reference image of each of `paths` that has a digest from an export."""
    digests = pd.Series({path: parse_digest_suffix(path) for path in paths}, name="digest", dtype="str")
    matches = digests[digests != ""].reset_index(name="digest").merge(references, on="digest")
    # Of identical images, the export has the one that it is named after.
    is_renamed = [
        not split_path(export_path)[-1].startswith(tuple(get_stem(path) + separator for separator in "._~"))
        for export_path, path in zip(matches["index"], matches.path, strict=True)
    ]
    matches = matches.assign(is_renamed=is_renamed).sort_values("is_renamed", kind="stable")
    return matches.drop_duplicates("index").set_index("index")[["path", "slice"]]


def match_paths(csv_path: str, predictions: pd.DataFrame, references: pd.DataFrame) -> pd.DataFrame:
    """Replace each path of `predictions` with the reference path that it denotes, or with an empty string.

    Predictions are often made on another machine or list only file names, so paths are also matched by their suffix.
    A file that `audit --export` renamed is matched by the digest in its name, which also gives its `slice`.

    Args:
        csv_path: The file of the predictions.
        predictions: The output of `read_predictions`.
        references: The `path`, `slice` and `digest` of the reference images.

    Raises:
        InvalidValueError: If a path matches several reference paths, or several predictions match one image.
    """
    predicted_paths = list(predictions.path.unique())
    reference_paths = set(references.path)
    path_index = PathIndex(references.path.unique())
    ignorable_count = _count_ignorable_components(predicted_paths, reference_paths)

    reference_by_path = {}
    for path in predicted_paths:
        local_paths = [to_absolute_path(os.path.join(os.path.dirname(csv_path), path)), to_absolute_path(path)]
        exact_matches = [candidate for candidate in (path, *local_paths) if candidate in reference_paths]
        matching_paths = exact_matches[:1] or path_index.find_by_longest_suffix(path, ignorable_count)
        if len(matching_paths) > 1:
            raise InvalidValueError(
                f"In {csv_path}, {path} is ambiguous: it may be {matching_paths[0]} or {matching_paths[1]}. "
                "Include more of its path."
            )
        reference_by_path[path] = matching_paths[0] if matching_paths else ""

    unmatched_paths = [path for path, reference_path in reference_by_path.items() if not reference_path]
    origins = _match_exported_paths(unmatched_paths, references[["path", "slice", "digest"]])
    reference_by_path |= origins.path.to_dict()
    is_exported = predictions.path.isin(origins.index)
    matched_predictions = predictions.assign(
        path=predictions.path.map(reference_by_path),
        slice=predictions["slice"].mask(is_exported, predictions.path.map(origins["slice"]).astype("Int64")),
    )
    check_unique_predictions(csv_path, matched_predictions[matched_predictions.path != ""])
    return matched_predictions
