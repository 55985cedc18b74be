"""The fingerprint file: a safetensors file of thumbnails, each encoded as a WebP image of less than a kilobyte."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import safetensors.numpy

from endec.data.duplicates.keypoints import THUMBNAIL_SIZE
from endec.data.duplicates.patient_hashes import SALTED_HASH_LENGTH
from endec.errors import InvalidValueError
from endec.io.atomic_write import write_atomically
from endec.migrations import fingerprints_v1

_WEBP_QUALITY = 80


@dataclass(frozen=True, eq=False)
class FingerprintFile:
    """The contents of a fingerprint file.

    Attributes:
        thumbnails: The WebP-encoded fingerprints.
        figshare_slices: The numbers of the Figshare slices, whose thumbnails are distributed with the package.
        ring_fingerprints: The fingerprints of format 1, which are kept when a model of that format is fine-tuned.
        is_incomplete: Whether the model was initialized from one that had no fingerprint file.
        patient_hashes: The salted hashes of the patient IDs.
        predates_patient_hashes: Whether the file is of release 0.3.0 or earlier, which stored no such hashes.
    """

    thumbnails: Sequence[bytes] = ()
    figshare_slices: Sequence[int] = ()
    ring_fingerprints: np.ndarray = field(default_factory=fingerprints_v1.create_empty_fingerprints)
    is_incomplete: bool = False
    patient_hashes: Sequence[bytes] = ()
    predates_patient_hashes: bool = False

    def decode_thumbnails(self) -> np.ndarray:
        """Decode the thumbnails to uint8 fingerprints of shape (N, THUMBNAIL_SIZE, THUMBNAIL_SIZE)."""
        shape = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
        images = [cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_GRAYSCALE) for encoded in self.thumbnails]
        if any(image is None or image.shape != shape for image in images):
            raise InvalidValueError("The model's .fingerprints file contains a corrupt thumbnail. Copy the file again.")
        return np.array(images, np.uint8).reshape(-1, *shape)


def encode_thumbnails(fingerprints: np.ndarray) -> list[bytes]:
    """Encode each of the uint8 `fingerprints` as a WebP image."""
    parameters = [cv2.IMWRITE_WEBP_QUALITY, _WEBP_QUALITY]
    return [cv2.imencode(".webp", fingerprint, parameters)[1].tobytes() for fingerprint in fingerprints]


def write_fingerprints(path: Path, contents: FingerprintFile) -> None:
    """Write `contents` to `path` atomically."""
    arrays: dict[str, np.ndarray] = {
        "thumbnails": np.frombuffer(b"".join(contents.thumbnails), np.uint8),
        "lengths": np.array([len(thumbnail) for thumbnail in contents.thumbnails], np.uint16),
        "figshare_slices": np.array(contents.figshare_slices, np.uint16),
        "rings": np.ascontiguousarray(contents.ring_fingerprints),
        "incomplete": np.array([contents.is_incomplete]),
        "patient_hashes": np.frombuffer(b"".join(contents.patient_hashes), np.uint8).reshape(-1, SALTED_HASH_LENGTH),
    }
    write_atomically(path, safetensors.numpy.save(arrays), is_private=True)


def read_fingerprints(path: Path) -> FingerprintFile:
    """Read the fingerprint file at `path`, in any released format, or raise `InvalidValueError` if it is invalid."""
    try:
        arrays = fingerprints_v1.upgrade_arrays(safetensors.numpy.load_file(path))
        thumbnails = np.split(arrays["thumbnails"], arrays["lengths"].cumsum())[:-1]
        contents = FingerprintFile(
            thumbnails=[thumbnail.tobytes() for thumbnail in thumbnails],
            figshare_slices=arrays["figshare_slices"].tolist(),
            ring_fingerprints=arrays["rings"],
            is_incomplete=bool(arrays["incomplete"].any()),
            patient_hashes=[row.tobytes() for row in arrays.get("patient_hashes", ())],
            predates_patient_hashes="patient_hashes" not in arrays,
        )
    except (safetensors.SafetensorError, KeyError) as error:
        raise InvalidValueError(f"{path} is truncated or is not a fingerprint file ({error}).") from error
    if not fingerprints_v1.has_valid_layout(contents.ring_fingerprints):
        raise InvalidValueError(f"{path} contains fingerprints of an unknown format.")
    return contents
