"""Descriptions of the causes of failed downloads."""

from http import HTTPStatus

from endec.errors import EndecError

_DESCRIPTION_BY_STATUS: dict[int, str] = {
    HTTPStatus.ACCEPTED: "the server did not send the file",
    HTTPStatus.UNAUTHORIZED: "the server requires valid credentials",
    HTTPStatus.FORBIDDEN: "the server or a proxy denied access",
    HTTPStatus.NOT_FOUND: "the dataset has moved or was removed",
    HTTPStatus.TOO_MANY_REQUESTS: "too many requests; retry later",
}


def describe_download_error(error: Exception) -> str:
    """Describe the cause of `error` in a clause: the HTTP status, a timeout, or the network or file system error."""
    import requests

    if isinstance(error, EndecError):
        return str(error).removesuffix(".")
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return f"HTTP {status}, {_DESCRIPTION_BY_STATUS.get(status) or error.response.reason}"
    cause = _get_root_cause(error)
    if isinstance(error, requests.Timeout) or isinstance(cause, TimeoutError):
        return "the connection timed out"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection closed before the file was complete"
    if isinstance(cause, OSError) and cause.strerror:
        return f"{cause.strerror}: {cause.filename}" if cause.filename else cause.strerror
    return f"{type(cause).__name__}: {' '.join(str(cause).split())}".removesuffix(".")


def _get_root_cause(error: BaseException) -> BaseException:
    """Return the first exception of the chain that led to `error`, as requests wraps socket errors several times."""
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return _get_root_cause(cause) if cause else error
