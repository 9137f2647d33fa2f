"""Against a server on loopback. No test here can reach any other host."""

import hashlib
import os
import signal
import socket
import ssl
import subprocess
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme
from support import COMMAND, get_cli_error, make_zip, run_cli, run_cli_json, write_file

from recsys_core.datasets import download
from recsys_core.datasets.archives import ARCHIVES, Archive

CONTENT = make_zip({"ml-100k/u.data": "".join(f"{n % 7}\t{n}\t{n % 5}\t9\n" for n in range(200))})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_paths.append(self.path)
        response = self.server.responses.pop(0) if self.server.responses else "complete"
        if response == "chunked":
            return self.send_in_chunks(chunk_size=16)
        body = {"page": b"<html>Sign in</html>", "oversized": bytes(2**22)}.get(response, CONTENT)
        self.send_response(404 if response == "missing" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if response == "truncated" else body)

    def send_in_chunks(self, chunk_size):
        self.protocol_version = "HTTP/1.1"
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in [*(CONTENT[start : start + chunk_size] for start in range(0, len(CONTENT), chunk_size)), b""]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.request_paths, server.responses, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01], daemon=True)
        server.start = thread.start
        server.handle_error = lambda *arguments: None
        monkeypatch.setitem(ARCHIVES, "ml-100k", Archive(len(CONTENT), hashlib.sha256(CONTENT).hexdigest()))
        monkeypatch.setattr(download, "GROUPLENS_URL", f"{server.url}/home/")
        monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        if thread.is_alive():
            server.shutdown()


def list_data_files():
    return [path.name for path in Path("data").iterdir() if path.suffix != ".lock"]


def assert_download_fails(command, cause):
    message = get_cli_error(command, 4)
    assert cause in message
    assert "--from ZIP" in message
    assert list_data_files() == []


def test_a_download_is_verified_shows_the_terms_and_happens_once(server):
    server.start()
    assert "research use" in run_cli("download ml-100k").stderr
    assert run_cli_json("preprocess --dataset ml-100k")[0]["ratings"] == 200
    run_cli("download ml-100k")
    assert (server.request_paths, Path("data/ml-100k.zip").read_bytes()) == (["/home/ml-100k.zip"], CONTENT)


def test_a_mirror_and_retries(server):
    server.start()
    server.responses += ["truncated", "page"]
    run_cli(f"download ml-100k --mirror {server.url}/mirror")
    assert (server.request_paths, list_data_files()) == (["/mirror/ml-100k.zip"] * 3, ["ml-100k.zip"])


def test_a_download_in_small_chunks_is_accepted(server):
    server.start()
    server.responses += ["chunked"] * 3
    run_cli("download ml-100k")
    assert (len(server.request_paths), Path("data/ml-100k.zip").read_bytes()) == (1, CONTENT)


def test_a_proxy_is_used(server, monkeypatch):
    server.start()
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", server.url)
    run_cli("download ml-100k")
    assert server.request_paths == [f"{server.url}/home/ml-100k.zip"]


@pytest.mark.parametrize(
    ("response", "cause"),
    [("truncated", "cut short"), ("page", "checksum"), ("oversized", "checksum"), ("missing", "404")],
)
def test_a_bad_response_leaves_no_file(server, response, cause):
    server.start()
    server.responses += [response] * 3
    assert_download_fails("download ml-100k", cause)


def test_no_network(server):
    server.server_close()
    assert_download_fails("compare --dataset ml-100k", "could not be reached")


@pytest.mark.parametrize("is_expired", [True, False])
def test_certificates_are_checked(server, monkeypatch, is_expired):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    dates = {"not_after": datetime(2020, 1, 1, tzinfo=UTC)} if is_expired else {}
    authority.issue_cert("127.0.0.1", **dates).configure_cert(context)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", write_file("authority.pem", authority.cert_pem.bytes()))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.start()
    command = f"download ml-100k --mirror {server.url.replace('http', 'https')}"
    if is_expired:
        assert_download_fails(command, "certificate")
    else:
        assert "ml-100k.zip" in run_cli(command).stdout


def test_a_local_copy_is_accepted_only_if_its_checksum_matches(server):
    assert "checksum differs" in get_cli_error(f"download ml-100k --from {write_file('bad.zip', CONTENT[:-1])}", 3)
    assert list_data_files() == []
    run_cli(f"download ml-100k --from {write_file('good.zip', CONTENT)}")
    assert Path("data/ml-100k.zip").read_bytes() == Path("good.zip").read_bytes()


def test_a_download_follows_the_umask(server):
    server.start()
    run_cli("download ml-100k")
    assert Path("data/ml-100k.zip").stat().st_mode == Path(write_file("other", "")).stat().st_mode


def test_another_file_with_the_archives_name_is_not_overwritten(server):
    server.start()
    write_file("data/ml-100k.zip", "mine")
    assert "is not GroupLens's" in get_cli_error("download ml-100k", 3)
    run_cli("download ml-100k --force")
    assert Path("data/ml-100k.zip").read_bytes() == CONTENT


def test_an_extracted_copy_is_used_without_a_download(server):
    write_file("ml-100k/u.data", "1\t1\t4\t9\n1\t2\t3\t9\n2\t2\t5\t9\n")
    assert run_cli_json("preprocess --dataset ml-100k")[0]["ratings"] == 3


def test_ctrl_c_leaves_no_temporary_file():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        command = [*COMMAND, "download", "ml-100k", "--mirror", f"http://127.0.0.1:{listener.getsockname()[1]}"]
        with subprocess.Popen(command, env=os.environ | {"no_proxy": "127.0.0.1"}) as process, listener.accept()[0]:
            assert any(path.suffix != ".lock" for path in Path("data").rglob("*") if path.is_file())
            process.send_signal(signal.SIGINT)
            assert process.wait() == 130
    assert not list(Path("data").iterdir())
