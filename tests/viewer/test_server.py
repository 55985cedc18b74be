"""The HTTP interface of the `view` command."""

import signal
import sys
from http import HTTPStatus

import pytest

pytestmark = pytest.mark.usefixtures("allow_loopback")


@pytest.mark.parametrize(("method", "path"), [("GET", "/"), ("GET", "/state"), ("POST", "/uploads")])
@pytest.mark.parametrize("prefix_template", ["", "/" + "0" * 32, "/{token}0", "/%C3%A9"])
def test_server_rejects_request_without_token(server, method, path, prefix_template):
    response = server.send_request(method, path, prefix=prefix_template.format(token=server.token))
    assert response.status == HTTPStatus.FORBIDDEN
    assert server.token not in response.text


def test_server_redirects_address_without_trailing_slash(server):
    assert server.send_request("GET", "").status == HTTPStatus.TEMPORARY_REDIRECT


def test_server_accepts_same_origin_request(server):
    response = server.send_request("GET", "/state", headers={"Origin": f"http://127.0.0.1:{server.port}"})
    assert response.status == HTTPStatus.OK


@pytest.mark.parametrize(("method", "path"), [("GET", "/state"), ("POST", "/uploads")])
@pytest.mark.parametrize(
    ("header_name", "header_template"),
    [
        ("Host", "example.invalid:{port}"),
        ("Host", "127.0.0.1.example.invalid"),
        ("Origin", "http://example.invalid"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
    ],
)
def test_server_rejects_cross_origin_request(server, method, path, header_name, header_template):
    headers = {header_name: header_template.format(port=server.port)}
    assert server.send_request(method, path, headers=headers).status == HTTPStatus.FORBIDDEN


@pytest.mark.parametrize("path_template", ["{path}", "/files/{path}", "/files/..%2Fprivate.txt", "/files/private.txt"])
def test_server_does_not_serve_files_by_path(server, path_template):
    private_path = server.temporary_directory / "private.txt"
    private_path.write_text("x")
    assert server.send_request("GET", path_template.format(path=private_path)).status == HTTPStatus.NOT_FOUND


def test_server_rejects_unknown_input_id(server):
    assert server.send_request("GET", "/inputs/9999").status == HTTPStatus.NOT_FOUND


@pytest.mark.parametrize("name_template", ["../../new.txt", "..%5Cnew.txt", "{directory}/new.txt", ""])
def test_upload_rejects_name_outside_batch(server, name_template):
    name = name_template.format(directory=server.temporary_directory)
    response = server.send_request("PUT", f"{server.create_batch()}?name={name}", b"x")
    assert response.status == HTTPStatus.BAD_REQUEST
    assert not list(server.temporary_directory.rglob("new.txt"))


def test_upload_keeps_files_with_equal_names(server):
    batch_path = server.create_batch()
    for content in (b"1", b"2", b"3"):
        assert server.send_request("PUT", f"{batch_path}?name=a.png", content).status == HTTPStatus.OK
    contents = sorted(path.read_bytes() for path in server.list_uploaded_files())
    server.send_request("DELETE", batch_path)
    assert contents == [b"1", b"2", b"3"]


def test_upload_limit_counts_received_bytes(server):
    batch_path = server.create_batch(declared_bytes=1)
    assert server.send_request("PUT", f"{batch_path}?name=a", bytes(2_999_990)).status == HTTPStatus.OK
    assert server.send_request("PUT", f"{batch_path}?name=b", bytes(20)).status == HTTPStatus.CONTENT_TOO_LARGE
    assert not server.list_uploaded_files()


def test_view_names_missing_extra(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[view]"' in run_cli("view", status=1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_view_deletes_uploads_on_sigterm(server):
    """This test must be the last, as it stops the server that the module shares."""
    assert server.send_request("PUT", f"{server.create_batch()}?name=a.png", b"x").status == HTTPStatus.OK
    assert len(server.list_uploaded_files()) == 1
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(timeout=60) == 0
    assert not list(server.temporary_directory.glob("endec-view-*"))
