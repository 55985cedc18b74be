"""Uploads, removals, downloads and restarts in Chromium, against a server in this process that the tests control."""

import asyncio
import io
import socket
import threading
import time
import zipfile
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePath

import pandas as pd
import pytest
import uvicorn
from helpers import make_phantom
from PIL import Image
from playwright.sync_api import expect

from endec import Classifier
from endec.viewer.access_token import AccessTokenMiddleware
from endec.viewer.server import create_app
from endec.viewer.upload_batch import OpenBatches
from endec.viewer.worker import InferenceWorker

TIMEOUT_SECONDS = 30
UPLOAD_LIMIT_MB = 3


@dataclass
class RestartableServer:
    """An ASGI application whose `restart` replaces the session and the token, as a new process on its port would."""

    classifier: Classifier
    upload_directory: Path
    origin: str
    worker: InferenceWorker | None = None
    app: AccessTokenMiddleware | None = None

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    def restart(self):
        self.worker = InferenceWorker(self.classifier)
        self.app = AccessTokenMiddleware(create_app(self.worker, self.upload_directory, UPLOAD_LIMIT_MB))

    def list_uploaded_files(self):
        return list(self.upload_directory.rglob("*.png"))


def encode_phantom(seed):
    buffer = io.BytesIO()
    Image.fromarray(make_phantom(seed)).save(buffer, "PNG")
    return buffer.getvalue()


def wait_until(page, condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(20)


def add_images(viewer, *names):
    """Upload each of `names` as its own batch."""
    for name in names:
        input_count = len(viewer.list_names())
        viewer.upload_files([(name, encode_phantom(input_count))])
        expect(viewer.page.locator("#input-list li")).to_have_count(input_count + 1)
    expect(viewer.page.locator("#progress")).to_be_hidden()


def download_table(viewer):
    return pd.read_csv(viewer.download_file("Table of slices"))


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        application = RestartableServer(Classifier.load(device="cpu"), tmp_path_factory.mktemp("uploads"), origin)
        config = uvicorn.Config(application, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield application
        server.should_exit = True
        thread.join()


@pytest.fixture
def server(running_server, viewer):
    """A new run of the server, with its page open."""
    running_server.restart()
    viewer.page.goto(running_server.origin + running_server.app.page_path)
    yield running_server
    running_server.worker.shutdown()


def test_viewer_rejects_upload_from_tab_of_earlier_run(server, viewer):
    add_images(viewer, "first.png")
    server.restart()
    viewer.upload_files([("second.png", encode_phantom(1))])
    expect(viewer.page.get_by_role("alert")).to_contain_text("earlier run of the viewer. Reload")
    assert server.worker.get_state(0)["inputs"] == []


def test_viewer_shows_no_scan_of_later_run(server, viewer, tmp_path):
    add_images(viewer, "first.png", "second.png")
    server.restart()
    (tmp_path / "other.png").write_bytes(encode_phantom(5))
    server.worker.enqueue_paths([str(tmp_path)])
    server.worker.enqueue_download("predictions.csv").result()
    viewer.page.locator("#input-list li", has_text="first.png").click()
    expect(viewer.page.get_by_role("alert")).to_contain_text("earlier run of the viewer")
    expect(viewer.page.locator("main")).to_be_hidden()


def test_launch_address_works_once(server, viewer):
    launch_url = server.origin + server.app.launch_path
    assert viewer.page.goto(launch_url).url == server.origin + server.app.page_path
    assert viewer.page.goto(launch_url).status == HTTPStatus.FORBIDDEN


@pytest.mark.parametrize("name", ["IM0001", "photo.HEIC"])
def test_viewer_shows_reason_for_unreadable_file_among_others(server, viewer, tmp_path, name):
    (tmp_path / name).write_bytes(b"\0\0\0\x18ftypheic" + bytes(200))
    expected_note = server.classifier.predict(tmp_path / name).note[0]
    viewer.upload_files([("a.png", encode_phantom(0)), (name, (tmp_path / name).read_bytes())])
    viewer.select_input(name)
    expect(viewer.page.locator("#explanation")).to_contain_text(expected_note.rstrip("."))


@pytest.mark.usefixtures("server")
def test_viewer_numbers_equal_names_everywhere(viewer):
    add_images(viewer, "post.png", "post.png")
    expected = ["post.png", "post_2.png"]
    assert sorted(viewer.list_names()) == expected
    assert download_table(viewer).path.tolist() == expected
    with zipfile.ZipFile(viewer.download_file("Masks")) as archive:
        assert archive.namelist() == expected


@pytest.mark.usefixtures("server")
def test_viewer_removes_input_from_list_and_table(viewer):
    add_images(viewer, "a.png", "b.png")
    viewer.select_input("a.png")
    viewer.page.get_by_role("button", name="Remove").click()
    expect(viewer.page.locator("#input-name")).to_have_text("b.png")
    add_images(viewer, "c.png")
    assert sorted(viewer.list_names()) == ["b.png", "c.png"]
    assert download_table(viewer).path.tolist() == ["b.png", "c.png"]


def test_viewer_deletes_upload_on_reload(server, viewer):
    page = viewer.page
    page.evaluate(
        """() => {
            const originalFetch = fetch;  // The second file never arrives.
            window.fetch = (path, options) =>
                path.includes("b.png") ? new Promise(() => {}) : originalFetch(path, options);
        }"""
    )
    viewer.upload_files([("a.png", encode_phantom(0)), ("b.png", encode_phantom(1))])
    wait_until(page, server.list_uploaded_files)
    page.reload()
    wait_until(page, lambda: not server.list_uploaded_files())


def test_open_batches_deletes_idle_batch(tmp_path):
    async def abandon_batch():
        async def iter_chunks():
            yield b"x"

        batches = OpenBatches(tmp_path, UPLOAD_LIMIT_MB, idle_timeout_seconds=0.01)
        await batches.get_batch(batches.create_batch()).write_file(PurePath("a.png"), iter_chunks())
        await asyncio.sleep(0.1)

    thread = threading.Thread(target=asyncio.run, args=[abandon_batch()])  # Playwright's loop runs on this thread.
    thread.start()
    thread.join()
    assert not list(tmp_path.iterdir())


def test_viewer_download_waits_for_queued_inputs(server, viewer):
    add_images(viewer, "a.png")
    page = viewer.page
    resume_event = threading.Event()
    server.worker.submit(resume_event.wait, TIMEOUT_SECONDS)
    viewer.upload_files([("b.png", encode_phantom(1)), ("c.png", encode_phantom(2))])
    expect(page.locator("#progress")).to_contain_text("Searching")
    with page.expect_download() as download_info:
        with page.expect_request("**/files/*"):
            page.get_by_role("button", name="Table of slices").click()
        expect(page.get_by_role("button", name="Waiting for all scans")).to_be_visible()
        resume_event.set()
    assert sorted(pd.read_csv(download_info.value.path()).path) == ["a.png", "b.png", "c.png"]


def test_viewer_marks_inputs_of_failed_batch(server, viewer, monkeypatch):
    def raise_memory_error(slices):
        raise MemoryError("out of memory")

    monkeypatch.setattr(server.classifier, "classify_inputs", raise_memory_error)
    add_images(viewer, "a.png")
    assert download_table(viewer).status.tolist() == ["error"]
