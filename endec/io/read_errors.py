"""The error for an input that cannot be read."""

import contextlib
from collections.abc import Iterator

from endec.errors import EndecError


class UnreadableError(EndecError):
    """An error that holds the `path` of an unreadable input and the `reason`."""

    def __init__(self, path: str, reason: str) -> None:
        """Build the message "path: reason"."""
        super().__init__(f"{path}: {reason}")
        self.path = path
        self.reason = reason


@contextlib.contextmanager
def wrap_read_errors(path: str) -> Iterator[None]:
    """Convert any exception to an `UnreadableError` for `path`, as decoders raise arbitrary types on corrupt files."""
    try:
        yield
    except UnreadableError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        single_line_reason = " ".join(reason.split())
        raise UnreadableError(path, single_line_reason) from error
