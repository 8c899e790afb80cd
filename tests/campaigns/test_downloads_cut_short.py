import contextlib
import hashlib
import http.server
import threading

import pytest

from ccs.campaigns.pilot.scratch import Scratch
from ccs.client.campaigns.definition import draw_up
from ccs.model.errors import InvalidInput
from ccs.rpc.v1.campaign_pb2 import File

BODY = b"n\n1\n2\n3\n"
ANSWERS = {
    "/length": b"Content-Length: 8\r\n\r\n" + BODY,
    "/chunked": b"Transfer-Encoding: chunked\r\n\r\n4\r\nn\n1\n\r\n4\r\n2\n3\n\r\n0\r\n\r\n",
}


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Gives the URL of a server that leaves so many bytes off its first answer."""
    monkeypatch.setenv("CCS_HOME", str(tmp_path / "home"))
    cuts = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + ANSWERS[self.path][: cuts.pop(0)])

    def url(path, missing):
        cuts.extend([-missing, None])
        return f"http://127.0.0.1:{server.server_port}{path}"

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield url
        server.shutdown()


@pytest.mark.parametrize(("path", "missing"), [("/length", 2), ("/chunked", 5), ("/chunked", 9)])
@pytest.mark.parametrize(("key", "more"), [("input", {"lines": 1}), ("input", {}), ("csv", {})])
def test_an_input_that_is_cut_short_makes_no_campaign(tmp_path, serve, path, missing, key, more):
    description = {"steps": [{"name": "s", "command": "true", key: serve(path, missing)} | more]}
    with pytest.raises(InvalidInput, match="The download broke off"):
        list(draw_up(description, tmp_path).tasks)
    assert list(draw_up(description, tmp_path).tasks)


@pytest.mark.parametrize(("path", "missing"), [("/length", 2), ("/chunked", 9)])
def test_a_pilot_downloads_again_what_was_cut_short(tmp_path, serve, path, missing):
    input = File(url=serve(path, missing).encode(), sha256=hashlib.sha256(BODY).digest())
    with contextlib.closing(Scratch(bytes(tmp_path), b"s")) as scratch:
        scratch.stage_in(input, bytes(tmp_path / "input"), b"/", may_be_kept=False)
    assert (tmp_path / "input").read_bytes() == BODY
