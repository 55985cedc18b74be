"""Fingerprints of a model's training and validation images, for finding those images and their patients elsewhere.

They are stored in a file next to the model and never inside it: they are thumbnails and hashes of patient IDs,
and users share models that were trained on private images.
"""

from enum import StrEnum
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from endec.data.duplicates.figshare_matching import get_figshare_patients, load_figshare_fingerprints
from endec.data.duplicates.fingerprint_file import (
    FingerprintFile,
    encode_thumbnails,
    read_fingerprints,
    write_fingerprints,
)
from endec.data.duplicates.keypoints import extract_keypoint_features
from endec.data.duplicates.matching import NEAR_DUPLICATE_THRESHOLD, find_best_matches
from endec.data.duplicates.patient_hashes import compute_salted_hashes, match_salted_hashes
from endec.data.image_cache import ImageCache, open_image_cache
from endec.data.samples import is_redundant_copy
from endec.migrations import fingerprints_v1

_PRETRAINED_DIRECTORY = Path(__file__).parents[2] / "weights"


class MatchLevel(StrEnum):
    """How a sample is related to a model's training and validation images."""

    IMAGE = "image"  # It is a duplicate or a near-duplicate of one of them.
    GROUP = "group"  # It only shares a scan or a patient with one of them.


def get_fingerprints_path(model_path: Path) -> Path:
    """Return the path of the fingerprint file of `model_path`. The pretrained models share one, like their data."""
    if model_path.parent == _PRETRAINED_DIRECTORY:
        return model_path.with_name("model.fingerprints")
    return model_path.with_suffix(".fingerprints")


class TrainingFingerprints:
    """The set of images that a model was trained or validated on. It is empty by default, and `a | b` is the union."""

    def __init__(self, contents: FingerprintFile | None = None, *, match_patient_ids: bool = True) -> None:
        """Wrap `contents`, or create an empty set. Without `match_patient_ids`, samples match by their pixels only."""
        self.match_patient_ids = match_patient_ids
        self.contents = contents or FingerprintFile()

    @classmethod
    def from_samples(cls, samples: pd.DataFrame, image_cache: ImageCache) -> Self:
        """Fingerprint `samples`, except for the augmented copies that are matched through their originals."""
        needs_thumbnail = samples.figshare_slice.isna() & ~is_redundant_copy(samples)
        indices = samples[needs_thumbnail].drop_duplicates("digest").index
        slice_numbers = sorted(set(samples.figshare_slice.dropna()))
        thumbnails = encode_thumbnails(image_cache.fingerprints[indices])
        patient_hashes = compute_salted_hashes(samples, image_cache.metadata.patient)
        return cls(FingerprintFile(thumbnails, slice_numbers, patient_hashes=patient_hashes))

    @classmethod
    def create_unknown(cls) -> Self:
        """Create the empty, incomplete set of a model that has no fingerprint file."""
        return cls(FingerprintFile(is_incomplete=True))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load the fingerprint file at `path`, or return `create_unknown()` if it does not exist."""
        return cls(read_fingerprints(path)) if path.exists() else cls.create_unknown()

    def save(self, path: Path) -> None:
        """Write the fingerprint file to `path`."""
        write_fingerprints(path, self.contents)

    def __len__(self) -> int:
        """Return the number of fingerprinted images."""
        contents = self.contents
        return len(contents.thumbnails) + len(contents.figshare_slices) + len(contents.ring_fingerprints)

    def __or__(self, other: TrainingFingerprints) -> TrainingFingerprints:
        """Return the union of both sets, which is incomplete if either one is."""
        left = self.contents
        right = other.contents
        union = FingerprintFile(
            thumbnails=list(dict.fromkeys([*left.thumbnails, *right.thumbnails])),
            figshare_slices=sorted({*left.figshare_slices, *right.figshare_slices}),
            ring_fingerprints=np.unique(np.concatenate([left.ring_fingerprints, right.ring_fingerprints]), axis=0),
            is_incomplete=left.is_incomplete or right.is_incomplete,
            patient_hashes=sorted({*left.patient_hashes, *right.patient_hashes}),
        )
        return TrainingFingerprints(union)

    @property
    def is_incomplete(self) -> bool:
        """Whether the model may have been trained on images that have no fingerprint."""
        return self.contents.is_incomplete

    @property
    def can_match_patient_ids(self) -> bool:
        """Whether samples are compared with stored patient IDs."""
        return self.match_patient_ids and bool(self.contents.patient_hashes)

    @property
    def can_match_shifted_copies(self) -> bool:
        """Whether shifted and cropped copies are matched. Format 1 misses them, except those of Figshare slices."""
        return not len(self.contents.ring_fingerprints)

    def match_samples(self, samples: pd.DataFrame, image_cache: ImageCache) -> pd.Series:
        """Return the `MatchLevel` value of each sample, or "" if it is unrelated.

        `samples` must be the entire grouped table that `image_cache` was opened for.
        """
        if not len(self):
            return pd.Series("", samples.index)
        has_figshare_slices = samples.figshare_slice.notna().any()
        slice_numbers = self._get_figshare_slices() if has_figshare_slices else pd.Series(dtype="Int64")

        is_match = self._match_fingerprints(samples, image_cache)
        is_match |= samples.figshare_slice.isin(slice_numbers).to_numpy(bool)
        has_same_image = samples.duplicate_id.isin(samples.duplicate_id[is_match]).to_numpy()
        sample_patients = get_figshare_patients(samples.figshare_slice)
        has_same_patient = sample_patients.isin(get_figshare_patients(slice_numbers)).to_numpy(bool)
        if self.can_match_patient_ids:
            has_same_id = match_salted_hashes(samples, image_cache.metadata.patient, self.contents.patient_hashes)
            has_same_patient = has_same_patient | has_same_id.to_numpy()
        has_same_group = samples.group.isin(samples.group[has_same_image | has_same_patient])
        levels = np.select([has_same_image, has_same_group], [MatchLevel.IMAGE.value, MatchLevel.GROUP.value], "")
        return pd.Series(levels, samples.index)

    def _get_figshare_slices(self) -> pd.Series:
        """Return the numbers of the Figshare slices in this set."""
        slice_numbers = set(self.contents.figshare_slices)
        if len(self.contents.ring_fingerprints):
            is_match = fingerprints_v1.match_thumbnails(load_figshare_fingerprints(), self.contents.ring_fingerprints)
            slice_numbers |= set(np.flatnonzero(is_match) + 1)
        return pd.Series(sorted(slice_numbers), dtype="Int64")

    def _match_fingerprints(self, samples: pd.DataFrame, image_cache: ImageCache) -> np.ndarray:
        """Return whether each sample is a duplicate or a near-duplicate of an image in this set."""
        figshare_indices = np.array(self.contents.figshare_slices, int) - 1
        references = np.concatenate([self.contents.decode_thumbnails(), load_figshare_fingerprints()[figshare_indices]])
        matches = find_best_matches(
            extract_keypoint_features(image_cache.fingerprints), extract_keypoint_features(references)
        )
        # A weak similarity counts only for a standalone image: one false match must not exclude a volume or a patient.
        is_standalone = (samples["slice"].isna() & samples.figshare_slice.isna()).to_numpy()
        is_accepted = (matches.score >= NEAR_DUPLICATE_THRESHOLD) | is_standalone[matches.a]
        is_match = samples.index.isin(matches.a[is_accepted])
        if len(self.contents.ring_fingerprints):
            images = open_image_cache(samples, fingerprints_v1.IMAGE_SIZE).pixels
            is_match |= fingerprints_v1.match_images(images, self.contents.ring_fingerprints)
        return is_match & ~image_cache.metadata.blank.to_numpy()
