"""Apps for tests, and a session's link as a browser without JavaScript would use it."""

import base64
import contextlib
import http.client
import json
import subprocess
import sys
from urllib.parse import urlsplit

import psutil

from tests.harness import CCS, wait_for

ECHO = f"""#!{sys.executable}
import http.server, json, os, socketserver, sys

given = json.load(sys.stdin)

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path == "/chatter":
            print(os.environ["CCS_SESSION_SECRET"], *["chatter" * 10] * 2000, sep="\\n")
            print('ccs-session-is-up {{}}', flush=True)
        is_known = self.headers["authorization"] == "Bearer " + os.environ["CCS_SESSION_SECRET"]
        seen = dict(given, path=self.path, cookie=self.headers["cookie"], is_known=is_known)
        seen |= dict(body=body.decode(), node=os.environ["CCS_NODE"])
        data = json.dumps(seen).encode()
        head = b"HTTP/1.1 200 OK\\r\\nContent-Type: text/plain\\r\\nContent-Length: %d" % len(data)
        self.wfile.write(head + b"\\r\\n\\r\\n" + data)

    do_POST = do_GET

print("echo is listening", flush=True)
socketserver.ThreadingUnixStreamServer(os.environ["CCS_SESSION_SOCKET"], Handler).serve_forever()
"""


def write_app(root, name, metadata="", **files):
    """`root` holds `apps`. `form__html` is form.html, and `node_filter` is node-filter."""
    directory = root / "apps" / name
    directory.mkdir(parents=True, exist_ok=True)
    if metadata is not None:
        (directory / "metadata.ini").write_text(metadata)
    for key, text in files.items():
        path = directory / key.replace("__", ".").replace("node_", "node-")
        path.write_text(text)
        path.chmod(0o755)
    return directory


def printing(expression):
    """A script that prints an expression of `it`, which is what it was given."""
    return f"""#!{sys.executable} -IS
import json, sys
it = json.load(sys.stdin)
out = {expression}
print(out if isinstance(out, str) else json.dumps(out))
"""


def settle(island):
    """Gives the island's commands a state directory, and returns where their apps are."""
    island.env["XDG_STATE_HOME"] = str(island.workdir.parent / "state")
    return island.workdir.parent / "config" / "ccs"


def session(island, *words):
    return json.loads(island.ccs("session", words[0], "--json", *words[1:]).stdout)


def once(island, id, phase):
    return wait_for(lambda: (it := session(island, "show", id))["state"] == phase and it, 90)


def processes_of(island, job):
    found = []
    for process in island.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if process.environ().get("CCS_JOB_ID") == job else []
    assert found
    return found


def ports_of(island, job):
    """Those that the job listens on. A process that has just ended has none."""
    pids = {process.pid for process in processes_of(island, job)}
    sockets = psutil.net_connections("tcp")
    return [it.laddr for it in sockets if it.pid in pids and it.status == psutil.CONN_LISTEN]


@contextlib.contextmanager
def opened(*words, env, cwd=None, enter=()):
    """The link that `ccs session ...` prints, while it runs."""
    command = [*enter, CCS, "session", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env, cwd=cwd) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


class Visitor:
    def __init__(self, link):
        self.link = urlsplit(link)
        self.connection = http.client.HTTPConnection("127.0.0.1", self.link.port, timeout=60)
        self.password = ""

    def enter(self):
        reply = self.send(self.link.path)
        assert reply.status == 303
        login = urlsplit(reply.headers["location"]).netloc.partition("@")[0]
        self.password = f"Basic {base64.b64encode(login.encode()).decode()}"
        return self

    def send(self, path="/", body=None, **headers):
        headers = {"Host": self.link.netloc, "Authorization": self.password} | headers
        self.connection.request("POST" if body else "GET", path, body, headers)
        reply = self.connection.getresponse()
        reply.text = reply.read().decode()
        return reply

    def seen(self, *arguments, **headers):
        """What the echo app has received."""
        return json.loads(self.send(*arguments, **headers).text)
