"""Fixtures for the viewer: a server that the tests start on the loopback interface, and Chromium."""

import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import build_command, make_phantom
from playwright.sync_api import Page, expect, sync_playwright

UPLOAD_LIMIT_MB = 3
LOCAL_URL_PREFIXES = ("http://127.0.0.1:", "file:", "data:", "blob:")


class HttpResponse(NamedTuple):
    status: int
    text: str


@dataclass
class ViewerServer:
    """A running `view` command whose TMPDIR is `temporary_directory`. `url` is the address that it printed."""

    process: subprocess.Popen
    url: str
    temporary_directory: Path

    @property
    def port(self):
        return urlsplit(self.url).port

    @property
    def token(self):
        return urlsplit(self.url).path.strip("/")

    def send_request(self, method, path, body=None, headers=None, prefix=None):
        """Send a request for `path` below `prefix`, which is by default the token."""
        prefix = f"/{self.token}" if prefix is None else prefix
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, prefix + path, body, headers or {})
            response = connection.getresponse()
            return HttpResponse(response.status, response.read().decode())

    def create_batch(self, declared_bytes=0):
        """Open an upload batch and return its URL path."""
        batch_id = json.loads(self.send_request("POST", f"/uploads?bytes={declared_bytes}").text)
        return f"/uploads/{batch_id}"

    def list_uploaded_files(self):
        return [path for path in self.temporary_directory.glob("endec-view-*/**/*") if path.is_file()]


@dataclass
class ViewerPage:
    """A browser page with its uncaught errors and requested URLs."""

    page: Page
    errors: list
    urls: list

    def select_input(self, name):
        self.page.get_by_role("option").filter(has=self.page.get_by_text(name, exact=True)).click()
        expect(self.page.locator("#input-name")).to_have_text(name)

    def list_names(self):
        return self.page.locator("#input-list li span").all_text_contents()

    def upload_files(self, contents):
        """Pick the files `contents`, which are pairs of a name and bytes."""
        uploads = [{"name": name, "mimeType": "x/y", "buffer": content} for name, content in contents]
        self.page.set_input_files("#files", uploads)

    def download_file(self, button_label):
        with self.page.expect_download() as download_info:
            self.page.get_by_role("button", name=button_label).click()
        return download_info.value.path()


@pytest.fixture(scope="module")
def server(demo_run_directory, tmp_path_factory):
    temporary_directory = tmp_path_factory.mktemp("server")
    flags = ["--port", 0, "--limit", UPLOAD_LIMIT_MB, "--no-browser", "--device", "cpu"]
    command = build_command("view", "--model", demo_run_directory, *flags)
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield ViewerServer(process, re.search(r"http://\S+", process.stdout.readline())[0], temporary_directory)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def viewer():
    """A page for all tests of a module. It must raise no error, and load nothing from another host."""
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable_path:
        pytest.skip("needs Chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable_path).new_page()
        viewer = ViewerPage(page, errors=[], urls=[])
        page.on("pageerror", lambda error: viewer.errors.append(error))
        page.on("request", lambda request: viewer.urls.append(request.url))
        yield viewer
    assert not viewer.errors
    assert [url for url in viewer.urls if not url.startswith(LOCAL_URL_PREFIXES)] == []


@pytest.fixture(scope="module")
def volume_slices():
    """Six slices, of which 3 and 4 show a meningioma."""
    tumor_slice = make_phantom(3, "meningioma")
    normal_slices = [make_phantom(seed) for seed in range(3)]
    return np.stack([*normal_slices, tumor_slice, np.roll(tumor_slice, 1, axis=0), make_phantom(5)])
