"""A real `ccs web`, and plain HTTP to it."""

import contextlib
import http.client
import http.server
import json
import re
import ssl
import subprocess
import threading
from dataclasses import dataclass
from urllib.parse import parse_qs, urlencode, urlsplit

from tests.harness import CCS


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.body)

    @property
    def tokens(self):
        """What the button that confirms this question sends."""
        assert self.status == 409, self.text
        return re.search(r'class="danger" value="([^"]+)"', self.text)[1]


@contextlib.contextmanager
def other_port():
    """A neighbouring server's port, and the headers of the requests that it has had."""
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(dict(self.headers))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\nA neighbour")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server.server_port, heard
        finally:
            server.shutdown()


class Site:
    """It ends with its island, or at `stop`."""

    def __init__(self, island, *options, ca=None, token=None):
        self.island, self._ca = island, ca
        self.log = island.workdir.parent / "web.log"
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [CCS, "web", "--port", "0", *map(str, options)],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=island.workdir,
                env=island.env | ({"CCS_TOKEN": token} if token else {}),
            )
        with self.process.stdout as output:
            self.link = output.readline().strip()
        assert self.link, self.log.read_text()
        parts = urlsplit(self.link)
        self.host, self.origin = parts.netloc, f"{parts.scheme}://{parts.netloc}"
        (self.key,) = parse_qs(parts.query)["key"]

    def send(self, method, path, body=None, headers=None):
        """With no credentials but those in `headers`."""
        if self._ca:
            context = ssl.create_default_context(cafile=self._ca)
            connection = http.client.HTTPSConnection(self.host, timeout=60, context=context)
        else:
            connection = http.client.HTTPConnection(self.host, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, **query):
        path += f"?{urlencode(query)}" if query else ""
        return self.send("GET", path, headers=self.credentials)

    def post(self, path, /, **fields):
        """As a page's form does."""
        headers = self.credentials | {"Content-Type": "application/x-www-form-urlencoded"}
        return self.send("POST", path, urlencode(fields), headers)

    def confirm(self, path, /, **fields):
        """Send a form that asks back, and agree."""
        return self.post(path, **fields, confirmed=self.post(path, **fields).tokens)

    @property
    def credentials(self):
        return {"X-CCS-Key": self.key, "Origin": self.origin}

    def stop(self):
        self.process.terminate()
        self.process.wait()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
