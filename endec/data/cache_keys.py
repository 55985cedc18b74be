"""Keys for the disk cache entries that are computed from a set of files."""

import hashlib
from collections.abc import Iterable

from endec.io.file_signatures import get_file_signature
from endec.io.reader import READER_VERSION

_KEY_LENGTH = 32  # Hexadecimal digits.


def _get_signature_or_errno(path: str) -> object:
    """Return the signature of `path`, or the error number if it has none. Reading the file reports the error."""
    try:
        return get_file_signature(path)
    except OSError as error:
        return error.errno


def compute_cache_key(parameters: object, paths: Iterable[str] = ()) -> str:
    """Compute a key that changes with the repr of `parameters`, the reader's version, and any file in `paths`."""
    signatures = [_get_signature_or_errno(path) for path in paths if path]
    return hashlib.sha256(ascii((READER_VERSION, parameters, signatures)).encode()).hexdigest()[:_KEY_LENGTH]
