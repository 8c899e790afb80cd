"""Who is let in."""

import socket
import subprocess

import psutil
import pytest

from ccs.rpc import certificates
from ccs.web.app import MAX_FORM_BYTES
from ccs.web.new_campaign import MAX_UPLOAD_BYTES
from tests.harness import as_user
from tests.needs import need
from tests.web.site import Site


def test_the_link_signs_in_and_nothing_else_does(site):
    assert site.get("/").status == 200
    assert site.send("GET", "/").status == 401
    assert site.send("GET", "/?key=wr%C3%B6ng").status == 401
    assert site.send("GET", "/", headers={"X-CCS-Key": "wrong"}).status == 401
    assert "set-cookie" not in site.send("GET", f"/?key={site.key}").headers


def test_a_ticket_is_good_for_one_look_and_for_no_change(site):
    assert site.send("POST", "/ticket").status == 403
    ticket = site.post("/ticket").text
    assert site.send("POST", f"/ticket?ticket={ticket}").status == 403
    first, second = (site.send("GET", f"/requests?show=all&ticket={ticket}") for _ in range(2))
    assert (first.status, second.status, ticket in first.text) == (200, 401, False)


def test_another_name_for_loopback_is_turned_away(site):
    headers = {"X-CCS-Key": site.key, "Host": "elsewhere.example"}
    assert site.send("GET", "/", headers=headers).status == 421
    assert site.send("GET", "/", headers=headers | {"Host": "localhost:9000"}).status == 200


def test_nobody_else_can_listen_where_ssh_takes_localhost_to_be(site):
    addresses = [it.address for each in psutil.net_if_addrs().values() for it in each]
    need("::1" in addresses, "the address ::1")
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as other:
        refusal = site.island.ccs("web", "--port", other.getsockname()[1], check=False)
    assert (refusal.stdout, "is taken" in refusal.stderr) == ("", True)
    with socket.create_connection(("::1", int(site.host.rpartition(":")[2]))) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_another_user_of_the_host_gets_nowhere_even_with_the_key(site, unix_users):
    program = """if True:
        import http.client, sys
        host, key = sys.argv[1:]
        for method, path in ("GET", "/"), ("POST", "/nowhere"):
            connection = http.client.HTTPConnection(host)
            connection.request(method, path, headers={"X-CCS-Key": key})
            print(connection.getresponse().status)
    """
    command = ["/usr/bin/python3", "-I", "-c", program, site.host, site.key]
    assert subprocess.check_output(command, text=True) == "200\n404\n"
    assert subprocess.check_output([*as_user(unix_users[0]), *command], text=True) == "403\n403\n"


@pytest.mark.parametrize("path", ["/", "/missing", "/static/app.js"])
def test_every_answer_has_a_strict_policy(site, path):
    for reply in (site.get(path), site.send("GET", path)):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["x-content-type-options"] == "nosniff"


def test_a_change_needs_the_key_and_the_own_origin(site):
    def reserve(headers):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return site.send("POST", "/requests", "kind=reservation&at=%2B9d", form | headers).status

    assert reserve({"Origin": site.origin}) == 403
    assert reserve(site.credentials | {"X-CCS-Key": site.post("/ticket").text}) == 403
    for origin in ("http://elsewhere.example", "http://127.0.0.1:1", "null"):
        assert reserve(site.credentials | {"Origin": origin}) == 403
    assert site.island.client().list() == []
    assert reserve(site.credentials) == 200
    assert site.key not in site.get("/requests/new").text  # A ticket does not lead to the key.


@pytest.mark.parametrize(
    "path", ["/static/../authentication.py", "/static/%2e%2e/authentication.py"]
)
def test_only_the_static_files_are_open_to_all(site, path):
    reply = site.send("GET", path)
    assert reply.status == 404
    assert "administrator" not in reply.text  # As a page's frame would say.


@pytest.mark.parametrize(
    ("path", "size"), [("/requests", MAX_FORM_BYTES + 1), ("/campaigns", MAX_UPLOAD_BYTES + 2**20)]
)
def test_a_body_that_is_too_large_is_refused_before_it_is_read(site, path, size):
    headers = {"Content-Length": str(size), "Content-Type": "multipart/form-data; boundary=b"}
    assert site.send("POST", path, headers=site.credentials | headers).status == 413


def test_beyond_loopback_it_needs_tls(site):
    refusal = site.island.ccs("web", "--host", "0.0.0.0", check=False)
    assert (refusal.returncode, "give --cert" in refusal.stderr) == (2, True)


@pytest.mark.slow
def test_with_tls_a_browser_signs_in_and_gets_no_cookie(site, visit, tmp_path):
    root_key, key = certificates.new_key(), certificates.new_key()
    root = certificates.new_authority(root_key)
    own = certificates.Authority(root, root_key).for_server(key, ["127.0.0.1"])
    (tmp_path / "ca.pem").write_bytes(root)
    (tmp_path / "web.pem").write_bytes(own + key)
    refusal = site.island.ccs("web", "--port", 0, "--cert", tmp_path / "ca.pem", check=False)
    assert "not a certificate and its key" in refusal.stderr

    secure = Site(site.island, "--cert", tmp_path / "web.pem", ca=tmp_path / "ca.pem")
    page = visit(secure, "/nodes", ignore_https_errors=True)
    page.reload()
    page.get_by_text("nodes take work").wait_for()
    assert page.context.cookies() == []
    assert secure.post("/requests/offers", time="1m").status == 200
    secure.stop()
