"""Download of the four zip files of the Figshare dataset into the disk cache."""

import logging
import zipfile
import zlib
from functools import partial
from http import HTTPStatus
from pathlib import Path

from endec.data.sources.download_errors import describe_download_error
from endec.errors import EndecError
from endec.runtime.disk_cache import get_or_build_entry
from endec.runtime.progress import create_progress_bar

logger = logging.getLogger(__name__)

FILE_URL_PREFIX = "https://ndownloader.figshare.com/files/"
FILE_ID_BY_NAME = {
    "brainTumorDataPublic_1-766.zip": 3381290,
    "brainTumorDataPublic_767-1532.zip": 3381296,
    "brainTumorDataPublic_1533-2298.zip": 3381293,
    "brainTumorDataPublic_2299-3064.zip": 3381302,
}
_MEGABYTE = 1_000_000


def download_from_figshare(timeout_seconds: float) -> str:
    """Return the directory of the zip files, and download them if any is missing or truncated."""
    build = partial(_download_archives, timeout_seconds=timeout_seconds)
    return str(get_or_build_entry("figshare", build, _has_all_archives))


def _has_all_archives(directory: Path) -> bool:
    """Return whether `directory` contains as many zip files as the dataset has."""
    return sum(map(zipfile.is_zipfile, directory.rglob("*.zip"))) >= len(FILE_ID_BY_NAME)


def _download_archives(directory: Path, timeout_seconds: float) -> None:
    """Download each zip file into `directory`, and verify it."""
    from requests import RequestException

    logger.warning("Downloading the Figshare dataset (about 880 MB) from %s", FILE_URL_PREFIX)
    for name, file_id in FILE_ID_BY_NAME.items():
        url = f"{FILE_URL_PREFIX}{file_id}"
        try:
            _download_file(url, directory / name, timeout_seconds)
        except RequestException as error:  # This is an OSError, which the disk cache would report as its own failure.
            raise EndecError(f"{url}: {describe_download_error(error)}") from error
        if not _is_valid_archive(directory / name):
            raise EndecError(f"{url}: the response is not a zip file, or fails its CRC-32 check")


def _download_file(url: str, path: Path, timeout_seconds: float) -> None:
    """Stream `url` to `path` with a progress bar. requests raises an error for a body below its Content-Length."""
    import requests

    with requests.get(url, stream=True, timeout=timeout_seconds) as response:
        if response.status_code != HTTPStatus.OK:  # Figshare answers some scripts with an empty 202.
            raise requests.HTTPError(response=response)
        total_megabytes = int(response.headers.get("Content-Length", 0)) / _MEGABYTE
        with open(path, "wb") as file, create_progress_bar() as progress_bar:
            task = progress_bar.add_task(f"{path.name} (MB)", total=total_megabytes or None)
            for chunk in response.iter_content(_MEGABYTE):
                file.write(chunk)
                progress_bar.advance(task, len(chunk) / _MEGABYTE)


def _is_valid_archive(path: Path) -> bool:
    """Return whether `path` is a zip file in which every member matches its CRC-32."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile, zlib.error, EOFError:
        return False
