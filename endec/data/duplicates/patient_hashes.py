"""Hashes of patient IDs, by which patients are matched across sources, and with those that a model was trained on."""

import hashlib
import hmac
from collections.abc import Iterable, Sequence

import pandas as pd

from endec.io.decoders.dicom import hash_identifier
from endec.io.discovery import is_large_input
from endec.io.reader import read_image
from endec.runtime.parallel import map_in_threads

_SALT_LENGTH = 16
_DIGEST_LENGTH = 16
SALTED_HASH_LENGTH = _SALT_LENGTH + _DIGEST_LENGTH

_KEY_COLUMNS = ("patient_key", "collection_key")
# The values that anonymizers write into PatientID and PatientName, as `normalize_patient_id` returns them.
_PLACEHOLDER_KEYS = ("0", "anon", "anonymous", "anonymized", "anonymised", "deidentified", "none", "patient", "unknown")


def hash_patient_keys(samples: pd.DataFrame) -> pd.Series:
    """Return the hashes of the IDs from manifests and paths. The index repeats for a sample that has two."""
    keys = pd.concat([samples[column] for column in _KEY_COLUMNS])
    return keys[keys != ""].map(hash_identifier)


def hash_volume_paths(samples: pd.DataFrame) -> pd.Series:
    """Return the hashes of the paths of the volumes, which match even if an earlier release cut other slices."""
    return samples.path[samples["slice"].notna()].map(hash_identifier)


def read_header_hashes(samples: pd.DataFrame, header_patients: pd.Series) -> pd.Series:
    """Return the hash of the ID in each sample's file header, omitting samples without one and placeholders.

    The image cache stores only the numbers in `header_patients`, so one file of each patient is read again.
    """
    patient_numbers = header_patients.loc[samples.index].dropna()
    first_numbers = patient_numbers.drop_duplicates()
    stacks = map_in_threads(read_image, samples.path[first_numbers.index], chunk_size=1, is_large=is_large_input)
    hash_by_number = dict(zip(first_numbers, (stack.patient_hash for stack in stacks), strict=True))
    hashes = patient_numbers.map(hash_by_number)
    return hashes[~hashes.isin(map(hash_identifier, _PLACEHOLDER_KEYS))]


def compute_salted_hashes(samples: pd.DataFrame, header_patients: pd.Series) -> list[bytes]:
    """Return a salt and an HMAC for each patient ID of the grouped `samples`, to be stored with a model."""
    # A header ID that several people share identifies nobody, and Figshare's patients are matched by their pixels.
    patient_counts = samples.patient.groupby(header_patients).transform("nunique")
    is_identifying = (patient_counts == 1) & ~samples.has_shared_id & samples.figshare_slice.isna()
    hashes = {*hash_patient_keys(samples), *read_header_hashes(samples[is_identifying], header_patients)}
    return add_salt(hashes, samples.digest)


def add_salt(hashes: Iterable[str], image_digests: Iterable[str]) -> list[bytes]:
    """Salt each of `hashes`. The salt is derived from `image_digests`, so that equal runs write equal files."""
    salt = hashlib.sha256("".join(image_digests).encode()).digest()[:_SALT_LENGTH]
    return sorted(_compute_salted_hash(salt, id_hash) for id_hash in hashes)


def match_salted_hashes(samples: pd.DataFrame, header_patients: pd.Series, salted_hashes: Sequence[bytes]) -> pd.Series:
    """Return whether a patient ID of each sample is among `salted_hashes`."""
    if not salted_hashes:
        return pd.Series(False, samples.index)
    stored_hashes = set(salted_hashes)
    salts = {salted_hash[:_SALT_LENGTH] for salted_hash in stored_hashes}
    hashes = pd.concat(
        [hash_patient_keys(samples), hash_volume_paths(samples), read_header_hashes(samples, header_patients)]
    )
    matching_hashes = [
        id_hash
        for id_hash in hashes.unique()
        if any(_compute_salted_hash(salt, id_hash) in stored_hashes for salt in salts)
    ]
    return pd.Series(samples.index.isin(hashes.index[hashes.isin(matching_hashes)]), samples.index)


def _compute_salted_hash(salt: bytes, id_hash: str) -> bytes:
    """Return `salt`, followed by the truncated HMAC of `id_hash` with `salt` as its key."""
    return salt + hmac.digest(salt, id_hash.encode(), "sha256")[:_DIGEST_LENGTH]
