"""What the gateway passes on to an app, and what it refuses to."""

import asyncio
import socket
from urllib.parse import urlsplit

import pytest

from ccs.sessions.gateway import Gateway
from ccs.sessions.registration import Registration
from ccs.sessions.transports import Transport


@pytest.fixture
def ends():
    """The browser's socket, the app's socket, and the headers that the gateway asks for."""
    near, app = socket.socketpair()
    app.settimeout(60)
    registration = Registration("secret", "", "/", "", 1)
    with near, app, Gateway() as gateway:
        link = urlsplit(
            gateway.link(Transport(registration, lambda: asyncio.open_connection(sock=near)))
        )
        with socket.create_connection(("127.0.0.1", link.port), 60) as browser:
            yield browser, app, f"Host: {link.netloc}\r\nAuthorization: Bearer secret\r\n"


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_requests_in_a_row_arrive_as_they_were_sent(ends, version):
    browser, app, headers = ends
    headers = headers.replace("Authorization", "Content-Length: 2\r\nX-Name: é\r\nAuthorization")
    sent = 2 * f"POST /a?b HTTP/{version}\r\n{headers}\r\nhi".encode()
    browser.sendall(sent)
    with app.makefile("rb") as received:
        assert received.read(len(sent)) == sent


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("Hello\r\n{}", 400),
        ("GET http://localhost/ HTTP/1.1\r\n{}", 400),
        ("POST / HTTP/1.1\r\n{}Content-Length: 1\r\nContent-Length: 2\r\n", 400),
        ("GET / HTTP/1.1\r\n{}\nGET /next HTTP/1.1\r\n", 400),
        ("POST / HTTP/1.1\r\n{}Transfer-Encoding: chunked\r\n", 411),
    ],
)
def test_a_request_whose_end_is_unclear_is_refused(ends, head, status):
    browser, _, headers = ends
    browser.sendall(f"{head.format(headers)}\r\n".encode())
    assert browser.recv(12) == b"HTTP/1.1 %d" % status
