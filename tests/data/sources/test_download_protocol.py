"""Tests of the Kaggle and Figshare downloads against a stub server on the loopback interface."""

import errno
import io
import json
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from endec.data import ScanDataModule
from endec.data.sources import downloads, figshare_download
from endec.data.sources.downloads import PUBLIC_DATASETS, download_dataset
from endec.errors import EndecError
from endec.runtime.disk_cache import get_cache_directory

FILE_COUNT = 4
SOURCES = ["crystal_clean", "figshare"]
CONCURRENT_DOWNLOAD_SCRIPT = """if True:
    import sys, kagglehub, kagglesdk.kaggle_http_client
    from endec.data.sources.downloads import PUBLIC_DATASETS, download_dataset
    kagglesdk.kaggle_http_client.get_endpoint = lambda environment: sys.argv[1]
    print("ready", flush=True)
    sys.stdin.read()
    print(download_dataset(PUBLIC_DATASETS["crystal_clean"]))"""


def encode_archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index in range(FILE_COUNT):
            archive.writestr(f"Data/{index}.jpg", b"pixels" * 100)
    return buffer.getvalue()


ARCHIVE = encode_archive()


class StubHandler(BaseHTTPRequestHandler):
    """Answers Kaggle's API calls and Figshare's file requests, with the failure that the server's attributes select."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/GetDataset"):
            self.send_body(200, json.dumps({"currentVersionNumber": 1}).encode(), "application/json")
        else:
            self.do_GET()

    def do_GET(self):
        server = self.server
        server.download_paths.append(self.path)
        time.sleep(server.delay_seconds)
        if server.failure == "stalled_headers":
            server.stop_event.wait()
            return
        self.send_body(server.status, server.body, "application/zip", is_truncated=bool(server.failure))
        if server.failure == "stalled_body":
            server.stop_event.wait()

    def send_body(self, status, body, content_type, is_truncated=False):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Accept-Ranges", "bytes")
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if is_truncated else body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch, allow_loopback):
    """A stub of both services. The caches and the home directory are empty, and no credentials or proxies are set."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), StubHandler)
    vars(server).update(status=200, body=ARCHIVE, failure="", delay_seconds=0, download_paths=[])
    server.stop_event = threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}"
    for name in ("ENDEC_CACHE", "KAGGLEHUB_CACHE", "KAGGLE_CONFIG_DIR", "HOME"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    for name in ("KAGGLE_API_TOKEN", "KAGGLE_USERNAME", "KAGGLE_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("kagglesdk.kaggle_http_client.get_endpoint", lambda environment: server.url)
    monkeypatch.setattr(figshare_download, "FILE_URL_PREFIX", f"{server.url}/files/")
    dataset = replace(PUBLIC_DATASETS["crystal_clean"], class_counts={"normal": FILE_COUNT})
    monkeypatch.setitem(PUBLIC_DATASETS, "crystal_clean", dataset)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    with server:
        yield server
        server.stop_event.set()
        server.shutdown()


def download_files(source):
    """Download `source`, and return the paths of its files."""
    return sorted(path for path in Path(download_dataset(PUBLIC_DATASETS[source])).rglob("*") if path.is_file())


def raise_disk_full(*args, **options):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_download_runs_once_for_two_processes(server):
    server.delay_seconds = 0.3
    command = [sys.executable, "-c", CONCURRENT_DOWNLOAD_SCRIPT, server.url]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as first, subprocess.Popen(command, **options) as second:
        assert [first.stdout.readline(), second.stdout.readline()] == ["ready\n", "ready\n"]
        first.stdin.close()
        second.stdin.close()
        (directory,) = {process.stdout.read().splitlines()[-1] for process in (first, second)}
    assert [first.returncode, second.returncode] == [0, 0]
    assert len(server.download_paths) == 1
    assert len(list(Path(directory).rglob("*.jpg"))) == FILE_COUNT


def test_prepare_data_downloads_source_and_extra_datasets(server):
    ScanDataModule(extra=["figshare"]).prepare_data()
    expected = ["DownloadDataset", "3381290", "3381296", "3381293", "3381302"]
    assert [path.rpartition("/")[2] for path in server.download_paths] == expected


def test_prepare_data_skips_local_dataset(server, tmp_path):
    ScanDataModule(root=tmp_path).prepare_data()
    assert server.download_paths == []


@pytest.mark.parametrize("source", SOURCES)
def test_download_reuses_complete_copy(server, source):
    expected = download_files(source)
    server.status = 500
    assert download_files(source) == expected


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("purged_count", [1, FILE_COUNT])
def test_download_replaces_purged_copy(source, purged_count):
    expected = download_files(source)
    for path in expected[:purged_count]:
        path.unlink()
    assert download_files(source) == expected


def test_download_replaces_purged_copy_without_record():
    expected = download_files("crystal_clean")
    expected[0].unlink()
    shutil.rmtree(get_cache_directory())
    assert download_files("crystal_clean") == expected


def test_download_reuses_record_without_file_count(server):
    expected = download_files("crystal_clean")
    (record_path,) = get_cache_directory().glob("*.txt")
    record_path.write_text(record_path.read_text().splitlines()[0])
    server.status = 500
    assert download_files("crystal_clean") == expected


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("status", "expected"), [(401, "credentials"), (403, "denied access"), (404, "has moved")])
def test_download_error_names_http_status(server, source, status, expected):
    server.status = status
    with pytest.raises(EndecError, match=f"(?s)HTTP {status}, .*{expected}.* pass root="):
        ScanDataModule(source).prepare_data()


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("failure", "expected"),
    [("stalled_headers", "timed out"), ("stalled_body", "timed out"), ("closed", "before the file was complete")],
)
def test_download_error_names_connection_failure(server, monkeypatch, source, failure, expected):
    server.failure = failure
    if failure != "closed":
        monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.2)
    with pytest.raises(EndecError, match=expected):
        download_files(source)


@pytest.mark.parametrize(
    ("source", "module_name", "variable"),
    [
        ("crystal_clean", "kagglehub.clients", "KAGGLEHUB_CACHE"),
        ("figshare", figshare_download.__name__, "ENDEC_CACHE"),
    ],
)
def test_download_error_names_full_disk(monkeypatch, source, module_name, variable):
    monkeypatch.setattr(f"{module_name}.open", raise_disk_full, raising=False)
    with pytest.raises(EndecError, match=f"No space left on device. Set {variable}"):
        download_files(source)


def test_download_rejects_empty_figshare_response(server):
    server.status = 202
    server.body = b""
    with pytest.raises(EndecError, match="files/3381290: HTTP 202, the server did not send the file"):
        download_files("figshare")


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("body", [ARCHIVE.replace(b"pixels", b"pixelz", 1), b"x" * len(ARCHIVE)], ids=["crc", "no_zip"])
def test_download_recovers_after_corrupt_archive(server, source, body):
    server.body = body
    with pytest.raises(EndecError, match=r"CRC-32|archive type"):
        download_files(source)
    server.body = ARCHIVE
    assert len(download_files(source)) == FILE_COUNT
