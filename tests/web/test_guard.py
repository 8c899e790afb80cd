"""Who is let in."""

import pytest


def test_the_link_signs_in_and_nothing_else_does(site):
    assert site.get("/").status == 200
    assert site.send("GET", "/").status == 401
    assert site.send("GET", "/?key=wr%C3%B6ng").status == 401
    name = site.cookie.split("=")[0]
    assert site.send("GET", "/", headers={"Cookie": f"{name}=wrong"}).status == 401
    assert "HttpOnly" in site.send("GET", f"/?key={site.key}").headers["set-cookie"]


@pytest.mark.parametrize("path", ["//elsewhere.example", "/%5Celsewhere.example"])
def test_signing_in_never_leads_to_another_site(site, path):
    location = site.send("GET", f"{path}?key={site.key}").headers["location"]
    assert location.startswith(("/elsewhere", "/%5C"))


def test_another_name_for_loopback_is_turned_away(site):
    headers = {"Cookie": site.cookie, "Host": "elsewhere.example"}
    assert site.send("GET", "/", headers=headers).status == 421
    assert site.send("GET", "/", headers=headers | {"Host": "localhost:9000"}).status == 200


@pytest.mark.parametrize("path", ["/", "/missing", "/static/app.js"])
def test_every_answer_has_a_strict_policy(site, path):
    for reply in (site.get(path), site.send("GET", path)):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["x-content-type-options"] == "nosniff"
