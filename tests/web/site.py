"""A real `ccs web`, and plain HTTP to it."""

import http.client
import json
import ssl
import subprocess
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
        self.cookie = self.send("GET", f"/?key={self.key}").headers["set-cookie"].split(";")[0]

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
        return self.send("GET", path, headers={"Cookie": self.cookie})

    def post(self, path, /, **fields):
        """As a page's form does."""
        headers = self.credentials | {"Content-Type": "application/x-www-form-urlencoded"}
        return self.send("POST", path, urlencode(fields), headers)

    @property
    def credentials(self):
        return {"Cookie": self.cookie, "X-CCS-Key": self.key, "Origin": self.origin}

    def stop(self):
        self.process.terminate()
        self.process.wait()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
