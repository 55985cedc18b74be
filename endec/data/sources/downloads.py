"""Download of the public datasets, and validation of their class counts."""

import errno
import os
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

from endec.data.exclusion import select_included
from endec.data.samples import SampleSet
from endec.data.sources.download_errors import describe_download_error
from endec.data.sources.figshare_download import download_from_figshare
from endec.data.sources.kaggle_download import download_from_kaggle
from endec.errors import EndecError, InvalidValueError
from endec.io.file_signatures import get_file_signature
from endec.runtime.text import format_count

TIMEOUT_SECONDS = 60  # the maximum time without data from the server
_KAGGLE_URL_PREFIX = "https://www.kaggle.com/datasets/"
_AUTHENTICATION_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_STORAGE_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


@dataclass(frozen=True)
class PublicDataset:
    """A downloadable dataset: its title in messages, its web page and its expected number of images per class."""

    title: str
    url: str
    class_counts: dict[str, int]


PUBLIC_DATASETS = {
    "crystal_clean": PublicDataset(
        title="Crystal Clean",
        url=f"{_KAGGLE_URL_PREFIX}mohammadhossein77/brain-tumors-dataset",
        class_counts={"glioma": 6307, "meningioma": 6391, "normal": 3066, "pituitary": 5908},
    ),
    "yes_no": PublicDataset(
        title="the yes/no dataset",
        url=f"{_KAGGLE_URL_PREFIX}navoneel/brain-mri-images-for-brain-tumor-detection",
        class_counts={"normal": 98, "tumor": 155},
    ),
    "figshare": PublicDataset(
        title="the Figshare dataset",
        url="https://doi.org/10.6084/m9.figshare.1512427",
        class_counts={"glioma": 1426, "meningioma": 708, "pituitary": 930},
    ),
}


def download_dataset(dataset: PublicDataset) -> str:
    """Download `dataset` unless a complete copy is cached, and return its directory."""
    is_on_kaggle = dataset.url.startswith(_KAGGLE_URL_PREFIX)
    try:
        if is_on_kaggle:
            handle = dataset.url.removeprefix(_KAGGLE_URL_PREFIX)
            return download_from_kaggle(handle, sum(dataset.class_counts.values()), TIMEOUT_SECONDS)
        return download_from_figshare(TIMEOUT_SECONDS)
    except Exception as error:  # kagglehub raises many exception types
        hint = _get_kaggle_hint(error) if is_on_kaggle else ""
        raise EndecError(
            f"Could not download {dataset.title}: {describe_download_error(error)}.{hint}\n"
            f"Download it from {dataset.url} and pass data.root=<zip file or directory>.\n"
            "Or run the offline demo: python -m endec.train experiment=demo"
        ) from error


def _get_kaggle_hint(error: Exception) -> str:
    """Return a sentence, after a space, that names the kagglehub setting which can fix `error`, or else nothing."""
    if getattr(getattr(error, "response", None), "status_code", None) in _AUTHENTICATION_STATUSES:
        return " Set KAGGLE_API_TOKEN to a valid token, and remove expired credentials from ~/.kaggle."
    if isinstance(error, OSError) and error.errno in _STORAGE_ERROR_NUMBERS:
        return " Set KAGGLEHUB_CACHE to a writable directory that has enough free space."
    return ""


def drop_duplicate_files(sample_set: SampleSet) -> SampleSet:
    """Drop files that repeat a name, size and label, as Kaggle's yes/no archive contains every file twice."""
    samples = sample_set.table
    file_keys = samples.path.map(lambda path: (os.path.basename(path), get_file_signature(path)[0]))
    is_duplicate = samples.assign(file_key=file_keys).duplicated(["file_key", "label"])
    if not is_duplicate.any():
        return sample_set
    return sample_set.with_table(samples[~is_duplicate].reset_index(drop=True)).with_messages(
        f"Skipped: the second copy of {format_count(is_duplicate.sum(), 'image')} in the download."
    )


def validate_class_counts(dataset: PublicDataset, sample_set: SampleSet, root: str, *, is_download: bool) -> SampleSet:
    """Compare the classes of `sample_set` and their sizes with those of `dataset`.

    A download must match exactly, because its owner can publish a new version. A local copy may be a subset, so
    different sizes only add a message.
    """
    label_counts = select_included(sample_set.table).label.value_counts().sort_index()
    class_counts = {str(label): int(count) for label, count in label_counts.items()}
    if class_counts.keys() != dataset.class_counts.keys():
        raise InvalidValueError(
            f"{root} is not {dataset.title}: its classes are {', '.join(class_counts)}, expected "
            f"{', '.join(dataset.class_counts)}. For a custom dataset, set data=folder."
        )
    if class_counts == dataset.class_counts:
        return sample_set
    message = (
        f"The data differs from the known version of {dataset.title}: it has {_format_class_counts(class_counts)} "
        f"images, expected {_format_class_counts(dataset.class_counts)}."
    )
    if is_download:
        raise InvalidValueError(
            f"{message} The download may be a new version. To use it anyway, pass data.root={root}."
        )
    return sample_set.with_messages(message)


def _format_class_counts(class_counts: Mapping[str, int]) -> str:
    """Format `class_counts` as in "98 normal, 155 tumor"."""
    return ", ".join(f"{count:,} {class_name}" for class_name, count in class_counts.items())
