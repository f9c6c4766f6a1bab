"""Downloading the encoder's weights, from a local server."""

import hashlib
import subprocess
import sys
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from seldkit import SeldError
from seldkit.models.encoder import download
from seldkit.models.encoder.download import DEFAULT_ENCODER, find_encoder_weights

CONTENT = bytes(range(256)) * 20
FILE_NAME = "mn04_as_mAP_432.pt"


class ReleaseHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_paths.append(self.path)
        if self.server.failure == "timeout":
            self.rfile.read()  # until the client disconnects
            return
        self.send_response(404 if self.server.failure == "status" else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write({"checksum": CONTENT[::-1], "truncation": CONTENT[:99]}.get(self.server.failure, CONTENT))

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), ReleaseHandler) as server:
        server.request_paths, server.failure = [], None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        release = download.ReleaseFile(FILE_NAME, len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setitem(download.RELEASE_FILES, "mn04", release)
        monkeypatch.setattr(download, "RELEASE_URL", f"http://127.0.0.1:{server.server_port}/release/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SELDKIT_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()


@pytest.fixture
def cached_path(tmp_path):
    return tmp_path / "cache" / FILE_NAME


def test_name_is_downloaded_once(server, cached_path):
    assert [find_encoder_weights(name) for name in (DEFAULT_ENCODER, "MN04", "mn04_AS")] == [cached_path] * 3
    assert cached_path.read_bytes() == CONTENT
    assert server.request_paths == [f"/release/{FILE_NAME}"]


def test_progress_rises_to_one(monkeypatch):
    fractions = []
    monkeypatch.setattr(download, "show_progress", lambda title: nullcontext(fractions.append))
    find_encoder_weights("mn04")
    assert fractions == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, 1])


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is for Linux")
def test_default_directory_is_user_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("SELDKIT_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert find_encoder_weights("mn04") == tmp_path / "seldkit" / FILE_NAME


@pytest.mark.parametrize("has_user_file", [False, True])
@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("offline", "ConnectionError"),
        ("timeout", "ReadTimeout"),
        ("status", "HTTP status 404"),
        ("checksum", "the received file has another checksum"),
        ("truncation", "ChunkedEncodingError"),
    ],
)
def test_failure_names_url_and_path_and_keeps_cache(failure, cause, has_user_file, server, cached_path, monkeypatch):
    server.failure = failure
    if failure == "timeout":
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    if failure == "offline":
        server.shutdown()
        server.server_close()
    if has_user_file:
        cached_path.parent.mkdir()
        cached_path.write_bytes(b"other weights")
    with pytest.raises(SeldError) as raised:
        find_encoder_weights("mn04")
    assert f"{download.RELEASE_URL}{FILE_NAME} ({cause})" in str(raised.value)
    assert f"save it as {cached_path}" in str(raised.value)
    assert ("in place of the file there" in str(raised.value)) == has_user_file
    assert [path.read_bytes() for path in cached_path.parent.iterdir()] == [b"other weights"] * has_user_file


@pytest.mark.parametrize(("content", "request_count"), [(CONTENT, 0), (CONTENT[:99], 1)], ids=["valid", "invalid"])
def test_only_invalid_cached_file_is_downloaded_again(content, request_count, server, cached_path):
    cached_path.parent.mkdir()
    cached_path.write_bytes(content)
    assert find_encoder_weights("mn04").read_bytes() == CONTENT
    assert len(server.request_paths) == request_count


def test_unusable_cache_directory_is_reported(cached_path):
    cached_path.parent.touch()
    with pytest.raises(SeldError, match="SELDKIT_CACHE sets another directory"):
        find_encoder_weights("mn04")


def test_path_must_be_existing_file(server, tmp_path):
    (tmp_path / "mn04").touch()
    assert find_encoder_weights(tmp_path / "mn04") == tmp_path / "mn04"
    for source in ("mn05", tmp_path):
        with pytest.raises(SeldError, match=r"no such file or encoder; .* mn04, mn10"):
            find_encoder_weights(source)
    assert not server.request_paths


@pytest.mark.slow
def test_import_loads_neither_torch_nor_pooch():
    modules = "seldkit.models.encoder.download, seldkit.labels.audioset"
    code = f"import sys, {modules}; print(sys.modules.keys() & {{'torch', 'pooch'}})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
