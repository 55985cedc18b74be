"""The first stage of the data pipeline: from the `data.*` settings to one set of samples."""

import os
from collections.abc import Sequence

from endec.data.exclusion import select_included
from endec.data.samples import SampleSet
from endec.data.sources.class_directories import ClassLayoutError, read_class_directories
from endec.data.sources.downloads import PUBLIC_DATASETS, download_dataset, drop_duplicate_files, validate_class_counts
from endec.data.sources.figshare import read_figshare
from endec.data.sources.file_names import get_stem
from endec.data.sources.format_detection import is_manifest, read_detected_format
from endec.data.sources.input_listing import list_unlabeled_samples
from endec.data.sources.manifest import read_manifest
from endec.data.sources.patient_ids import infer_patient_ids
from endec.data.sources.patient_spellings import format_shared_id_message, is_collection_id
from endec.data.sources.phantom import get_or_build_phantom_dataset
from endec.data.sources.slicing import slice_volumes
from endec.errors import InvalidValueError, validate_choice
from endec.io.discovery import discover_inputs
from endec.labels import NORMAL
from endec.runtime.paths import to_absolute_path
from endec.runtime.text import format_count

SOURCES = (*PUBLIC_DATASETS, "folder", "manifest", "phantom")

_ID_COLUMNS = ("source_patient", "source_group")


def find_samples(
    source: str,
    root: str | None = None,
    *,
    layout: str = "auto",
    phantoms: int = 200,
    extra: Sequence[str] = (),
    normals: Sequence[str] = (),
    patient_pattern: str = "auto",
) -> SampleSet:
    """List the samples of a run. The parameters are the `data.*` settings of the same names.

    Args:
        source: One of `SOURCES`.
        root: The directory, zip file or manifest. A public dataset is downloaded if it is None.
        layout: The directory level that holds the classes: `auto`, or a key of `class_directories.LAYOUTS`.
        phantoms: The number of images per class for the source `phantom`.
        extra: Additional labeled datasets, as paths or as names of public datasets.
        normals: Directories whose inputs are all labeled `normal`.
        patient_pattern: `auto`, `none`, or a regular expression, which applies to the primary dataset only.

    Returns:
        The samples of all datasets, with messages about how they were read.

    Raises:
        InvalidValueError: If a dataset cannot be downloaded or read.
    """
    validate_choice("data.source", source, SOURCES)
    datasets = [_read_primary_dataset(source, root, layout, phantoms, patient_pattern)]
    secondary_pattern = "none" if patient_pattern == "none" else "auto"
    datasets += [_read_extra_dataset(path, layout, secondary_pattern) for path in extra]
    datasets += [_read_normal_dataset(path, secondary_pattern) for path in normals]
    return _merge_datasets(datasets) if len(datasets) > 1 else datasets[0]


def read_labeled_dataset(root: str, layout: str = "auto", patient_pattern: str = "auto") -> SampleSet:
    """List the samples of the manifest, directory or zip file at `root`."""
    root = to_absolute_path(root)
    return _finalize_samples(read_detected_format(root, layout), root, patient_pattern)


def _read_primary_dataset(
    source: str, root: str | None, layout: str, phantoms_per_class: int, patient_pattern: str
) -> SampleSet:
    """Read the dataset that `data.source` and `data.root` select."""
    if source in PUBLIC_DATASETS:
        return _read_public_dataset(source, root, layout, patient_pattern)
    if source == "phantom":
        if root:
            raise InvalidValueError(
                f"The demo trains on synthetic phantoms and would ignore {root}. Set data=folder to train on it."
            )
        phantom_samples = read_class_directories(str(get_or_build_phantom_dataset(phantoms_per_class))).table
        # The messages are dropped, because they describe generated files and not the user's data.
        return SampleSet(phantom_samples.assign(dataset=source))
    if not root:
        raise InvalidValueError(f"data={source} requires data.root=<path>.")
    if source == "manifest":
        manifest_path = to_absolute_path(root)
        return _finalize_samples(read_manifest(manifest_path), manifest_path, patient_pattern)
    return read_labeled_dataset(root, layout, patient_pattern)


def _read_public_dataset(name: str, local_root: str | None, layout: str, patient_pattern: str) -> SampleSet:
    """Read the public dataset `name` from `local_root`, or download it if that is None."""
    dataset = PUBLIC_DATASETS[name]
    root = to_absolute_path(local_root or download_dataset(dataset))
    if name == "figshare" and not is_manifest(root):
        sample_set = read_figshare(root, discover_inputs(root))
    else:
        sample_set = read_detected_format(root, layout)
    if name == "yes_no":
        sample_set = drop_duplicate_files(sample_set)
    sample_set = validate_class_counts(dataset, sample_set, root, is_download=not local_root)
    return _finalize_samples(sample_set, root, patient_pattern, name)


def _read_extra_dataset(root: str, layout: str, patient_pattern: str) -> SampleSet:
    """Read an entry of `data.extra`, using the run's `layout` only if its own layout cannot be inferred."""
    if root in PUBLIC_DATASETS:
        return _read_public_dataset(root, None, "auto", patient_pattern)
    try:
        return read_labeled_dataset(root, "auto", patient_pattern)
    except ClassLayoutError:
        return read_labeled_dataset(root, layout, patient_pattern)


def _read_normal_dataset(root: str, patient_pattern: str) -> SampleSet:
    """Read an entry of `data.normals`, and label every input `normal`."""
    root = to_absolute_path(root)
    sample_set = list_unlabeled_samples(root, discover_inputs(root), series_as_volumes=True)
    sample_set = sample_set.with_table(sample_set.table.assign(label=NORMAL))
    return _finalize_samples(sample_set, root, patient_pattern)


def _finalize_samples(sample_set: SampleSet, root: str, patient_pattern: str, dataset_name: str = "") -> SampleSet:
    """Infer patient IDs, slice the volumes and fill the `dataset` column, by default with the name of `root`."""
    data_root = os.path.dirname(root) if is_manifest(root) else root
    sample_set = infer_patient_ids(sample_set, data_root, patient_pattern)
    sample_set = slice_volumes(sample_set)
    if not dataset_name:
        dataset_name = get_stem(root) if os.path.isfile(root) else os.path.basename(root)
    samples = sample_set.table
    return sample_set.with_table(samples.assign(dataset=samples.dataset.replace("", dataset_name)))


def _merge_datasets(datasets: Sequence[SampleSet]) -> SampleSet:
    """Concatenate `datasets` under distinct names.

    Patient 7 of one dataset is not counted as patient 7 of another, but `patient_key` keeps both in one split.
    """
    prefixed_datasets = []
    names = []
    size_descriptions = []
    for dataset_number, dataset in enumerate(datasets, start=1):
        samples = dataset.table.copy()
        if samples.dataset.iloc[0] in names:
            samples["dataset"] += f" {dataset_number}"
        name = samples.dataset.iloc[0]
        names.append(name)
        for column in _ID_COLUMNS:
            ids = samples[column]
            samples[column] = ids.where(ids == "", f"{dataset_number}:" + ids)
        in_collection = dataset.table.source_patient.map(is_collection_id)
        samples["source_patient"] = samples.source_patient.mask(in_collection, samples.patient_key)
        prefixed_datasets.append(SampleSet(samples, tuple(f"{name}: {message}" for message in dataset.messages)))
        size_descriptions.append(f"{name} ({format_count(len(select_included(samples)), 'image')})")
    merged_set = SampleSet.concatenate(prefixed_datasets)
    return merged_set.with_messages(
        f"The data combines {', '.join(size_descriptions)}.", format_shared_id_message(datasets)
    )
