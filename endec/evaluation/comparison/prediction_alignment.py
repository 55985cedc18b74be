"""Image-by-image alignment of the predictions of several runs."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from endec.data.duplicates.connected_components import find_connected_components
from endec.data.samples import get_sample_names
from endec.data.stored_split import EXCLUSIONS_FILE_NAME, SPLIT_FILE_NAME
from endec.errors import InvalidValueError, format_item_list
from endec.evaluation.comparison.configurations import Configurations
from endec.evaluation.comparison.run_predictions import RunPredictions
from endec.evaluation.prediction_classes import (
    normalize_prediction_classes,
    requires_binary_labels,
    threshold_probabilities,
)
from endec.evaluation.prediction_matching import match_paths
from endec.labels import map_labels_to_classes, to_binary_label
from endec.metrics.bootstrap import MIN_GROUP_COUNT
from endec.runtime.text import format_count

_DATASET_SOURCE_NAME = "The labeled dataset"
_BINARY_MESSAGE = "Some inputs distinguish only tumor from normal, so all tumor types count as one class."
_NO_GROUPS_MESSAGE = (
    "No groups or patients are known, so every image counts as independent. If a patient has several images, the "
    "confidence intervals are too narrow: add a `patient` column, or pass the labeled dataset with --data."
)


@dataclass(frozen=True)
class AlignedPredictions:
    """The predictions of all runs on the test images that they have in common.

    Attributes:
        images: The `path`, `slice`, `truth` and `group` of each image.
        configurations: The runs, with their predictions in the order of `images`.
        messages: Notes on the alignment for the report.
    """

    images: pd.DataFrame
    configurations: Configurations
    messages: list[str]

    @cached_property
    def predicted_labels(self) -> dict[str, np.ndarray]:
        """The predicted labels of each configuration, of shape (runs, images)."""
        return {name: np.array([run.predictions.label for run in runs]) for name, runs in self.configurations.items()}


def align_predictions(
    configurations: Configurations, labeled_samples: pd.DataFrame | None = None
) -> AlignedPredictions:
    """Restrict all runs to their common test images, with one order, one set of classes and one grouping.

    `labeled_samples` are grouped samples that supply the true labels and the groups for predictions that lack them.
    """
    runs = [run for pool in configurations.values() for run in pool]
    source_names = [str(run.source) for run in runs]
    if labeled_samples is None:
        reference_images = _list_known_images(max(runs, key=_rank_reference_run))
        tables = [_map_to_reference_paths(run, reference_images) for run in runs]
    else:
        tables = [_map_to_reference_paths(run, labeled_samples) for run in runs]
        tables.append(_build_label_table(labeled_samples))
        source_names.append(_DATASET_SOURCE_NAME)
    tables = _select_common_images(tables)
    image_count = len(tables[0])

    group_keys = [
        table[column].reset_index(drop=True).replace("", None) for table in tables for column in ("group", "patient")
    ]
    # Two images belong to one group if any input says so.
    groups = find_connected_components(image_count, *group_keys) if image_count else pd.Series()
    _validate_group_count(groups, runs)

    true_labels, label_spellings = _merge_true_labels(
        {name: table.truth for name, table in zip(source_names, tables, strict=True)}
    )
    run_tables = []
    messages = []
    for run, table in zip(runs, tables, strict=False):
        run_table, run_messages = threshold_probabilities(
            str(run.source), table, set(true_labels), run.declared_classes
        )
        run_tables.append(run_table)
        messages += run_messages
    predicted_spellings = [label for table in run_tables for label in table.label.unique()]
    is_binary = requires_binary_labels([*label_spellings, *predicted_spellings])
    if is_binary:
        true_labels = true_labels.map(_collapse_tumor_types)

    max_image_count = max(len(run.predictions) for run in runs)
    if max_image_count > image_count:
        messages.append(
            f"The test sets differ, so only the {image_count:,} images that every run held out are compared. "
            f"The largest test set has {max_image_count:,}."
        )
    if is_binary:
        messages.append(_BINARY_MESSAGE)
    if not any(key.notna().any() for key in group_keys):
        messages.append(_NO_GROUPS_MESSAGE)

    images = run_tables[0][["path", "slice"]].assign(truth=true_labels).reset_index(drop=True).assign(group=groups)
    dataset_classes = set() if labeled_samples is None else set(labeled_samples.label) - {""}
    aligned_configurations = _replace_predictions(
        configurations, run_tables, sorted(set(true_labels)), dataset_classes, is_binary
    )
    return AlignedPredictions(images, aligned_configurations, list(dict.fromkeys(messages)))


def _collapse_tumor_types(label: str) -> str:
    """Map each tumor type to `tumor`, and keep any other label."""
    return to_binary_label(label, keep_unknown=True)


def _list_known_images(run: RunPredictions) -> pd.DataFrame:
    """Return the `path`, `slice` and `digest` of all images of `run`, so that none is taken for a test image."""
    tables = [*run.read_tables(SPLIT_FILE_NAME), *run.read_tables(EXCLUSIONS_FILE_NAME), run.predictions]
    images = pd.concat([table.reindex(columns=["path", "slice", "digest"]) for table in tables], ignore_index=True)
    slices = pd.to_numeric(images["slice"], errors="coerce").astype("Int64")
    return images.assign(slice=slices, digest=images.digest.astype("str").fillna("")).drop_duplicates()


def _rank_reference_run(run: RunPredictions) -> tuple[bool, float]:
    """Rank a training run first, as it lists all its images, and otherwise the file with the longest paths."""
    return bool(run.options), run.predictions.path.str.len().mean()


def _map_to_reference_paths(run: RunPredictions, reference_images: pd.DataFrame) -> pd.DataFrame:
    """Return the predictions of `run` under the paths of `reference_images`, indexed by sample name.

    Images are matched by their pixel digests if both tables have them, and otherwise by their path suffixes.
    """
    run_digests = _list_known_images(run).query("digest != ''")
    reference_digests = reference_images.query("digest != ''")
    if run_digests.empty or reference_digests.empty:
        predictions = match_paths(str(run.source), run.predictions, reference_images)
    else:
        matches = run_digests.merge(reference_digests, on="digest", suffixes=("", "_reference"))
        # Volumes may share an empty slice, so the file with the most identical images is chosen. Ties are broken by
        # the same path, and then by the same file name.
        matches = matches.assign(
            match_count=matches.groupby(["path", "path_reference"]).digest.transform("nunique"),
            has_same_name=matches.path.map(os.path.basename) == matches.path_reference.map(os.path.basename),
        )
        best_matches = matches.sort_values(["match_count", "has_same_name"], ascending=False, kind="stable")
        reference_paths = best_matches.drop_duplicates("path").set_index("path").path_reference.to_dict()
        reference_paths |= {path: path for path in reference_images.path}
        predictions = run.predictions.assign(path=run.predictions.path.map(reference_paths).fillna(""))
    predictions = predictions[predictions.path != ""].drop_duplicates(["path", "slice"])
    return predictions.set_axis(get_sample_names(predictions))


def _build_label_table(labeled_samples: pd.DataFrame) -> pd.DataFrame:
    """Return the samples that have a label, with the label in `truth`, indexed by sample name."""
    samples = labeled_samples[labeled_samples.label != ""].drop_duplicates(["path", "slice"])
    return samples.assign(truth=samples.label).set_axis(get_sample_names(samples))


def _select_common_images(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Restrict `tables` to the intersection of their indices, in the order of the first."""
    common_index = tables[0].index
    for table in tables:
        common_index = common_index.intersection(table.index, sort=False)
    return [table.loc[common_index] for table in tables]


def _validate_group_count(groups: pd.Series, runs: list[RunPredictions]) -> None:
    """Raise `InvalidValueError` if the common test images have fewer than `MIN_GROUP_COUNT` groups."""
    if groups.nunique() >= MIN_GROUP_COUNT:
        return
    raise InvalidValueError(
        f"The inputs have {format_count(len(groups), 'test image')} in common, from "
        f"{format_count(groups.nunique(), 'independent group')}, but a comparison requires at least {MIN_GROUP_COUNT} "
        "groups. Test the models on the same images: use the same data and data.split_seed for all runs, and train "
        "other models on the output of `python -m endec.audit --export`."
        + format_item_list(f"{run.source} has {format_count(len(run.predictions), 'image')}" for run in runs)
    )


def _merge_true_labels(labels_by_source: dict[str, pd.Series]) -> tuple[pd.Series, list[str]]:
    """Return the true classes, on which all fully labeled sources must agree, and the labels' original spellings."""
    label_table = pd.DataFrame({name: labels for name, labels in labels_by_source.items() if (labels != "").all()})
    if label_table.empty:
        raise InvalidValueError("No input has a `truth` column. Pass the labeled dataset with --data.")
    spellings = list(pd.unique(label_table.to_numpy().ravel("F")))
    class_by_spelling = map_labels_to_classes(spellings)
    class_table = label_table.map(lambda spelling: class_by_spelling[spelling])
    if requires_binary_labels(spellings):
        class_table = class_table.map(_collapse_tumor_types)

    conflicts = class_table[class_table.nunique(axis=1) > 1]
    if len(conflicts):
        first_conflict = conflicts.iloc[0].drop_duplicates()
        raise InvalidValueError(
            f"The inputs disagree on the true class of {format_count(len(conflicts), 'image')}, such as "
            f"{first_conflict.name}. If a file numbers its classes, pass their names in index order with --classes."
            + format_item_list(f"{source} has {label}" for source, label in first_conflict.items())
        )
    return class_table.iloc[:, 0], spellings


def _replace_predictions(
    configurations: Configurations,
    run_tables: Iterable[pd.DataFrame],
    classes: list[str],
    dataset_classes: set[str],
    is_binary: bool,
) -> Configurations:
    """Give each run its table of `run_tables`, which are in the order of the runs, normalized to `classes`."""
    remaining_tables = iter(run_tables)
    aligned_configurations: Configurations = {name: [] for name in configurations}
    for name, runs in configurations.items():
        for run in runs:
            table = next(remaining_tables).reset_index(drop=True)
            # The common images may lack a class that the complete test set has.
            other_classes = {*dataset_classes, *run.predictions.truth} - {"", *table.truth}
            predictions = normalize_prediction_classes(
                str(run.source),
                table,
                classes,
                binary=is_binary,
                declared_classes={*run.declared_classes, *other_classes},
            )
            aligned_configurations[name].append(replace(run, predictions=predictions))
    return aligned_configurations
