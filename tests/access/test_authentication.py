"""Tokens, the word of hosts, and the audit trail."""

import os
import pwd
import socket
import time

import jwt
import pytest

import ccs
from ccs import Denied, InvalidInput
from ccs.agent.connection.identity import sign
from ccs.client.channel import Route
from ccs.client.locate import locate
from ccs.model.access import IDENTITY_LIFETIME
from ccs.rpc.certificates import new_authority, new_key
from ccs.rpc.keys import Keys
from tests.access.site import word_of


@pytest.fixture(scope="module")
def login(site):
    return site.cluster.join("login", "--login")


def test_a_user_of_a_joined_host_has_nothing_to_set_up(login):
    me = login.json("whoami")
    assert (me["user"], me["via"]) == (pwd.getpwuid(os.getuid()).pw_name, "host login")


def test_a_client_keeps_its_hosts_word_for_a_while_and_renews_it_in_time(login, monkeypatch):
    route = Route(locate(home=login.home.path))
    first, later = route.metadata(), time.time() + IDENTITY_LIFETIME / 2
    assert route.metadata() == first
    monkeypatch.setattr(time, "time", lambda: later)
    assert route.metadata() not in (first, ())


def test_a_laptop_needs_only_the_config_that_comes_with_its_token(site, start_island, tmp_path):
    laptop = start_island(up=False)
    del laptop.env["CCS_HOME"]
    laptop.env["CCS_CLIENT_CONFIG"] = str(tmp_path / "client.toml")
    config = site.head.ccs("token", "create", "laptop", "--user", site.bob, "--config").stdout
    (tmp_path / "client.toml").write_text(config.replace("\n", "\r\n"), "utf-16")
    assert laptop.json("whoami")["user"] == site.bob


def test_a_client_finds_the_head_among_addresses_that_are_closed_or_mute(site):
    with socket.create_server(("127.0.0.1", 0)) as mute, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        others = [f"127.0.0.1:{it.getsockname()[1]}" for it in (mute, closed)]
        server = ",".join([*others, site.address])
        with ccs.Client(server=server, ca=site.authority, token=site.token(site.ada)) as client:
            assert client.access.whoami().user == site.ada


def test_a_head_with_another_authority_gets_no_token(site):
    stranger = new_authority(new_key()).decode()
    with (
        ccs.Client(server=site.address, ca=stranger, token=site.token(site.ada)) as client,
        pytest.raises(ccs.Unreachable, match="not the island of this certificate authority"),
    ):
        client.list()


@pytest.mark.slow
def test_a_token_is_stored_only_as_a_digest_and_outlasts_a_restart(site):
    kept, gone = site.token(site.ada), site.owner.access.create_token("gone")
    site.owner.access.revoke_token(gone.id)
    files = list(site.head.home.state.glob("access.sqlite*"))
    assert files
    assert not any(kept[4:].encode() in file.read_bytes() for file in files)
    site.head.ccs("restart")
    assert site.client(kept).access.whoami().user == site.ada
    with pytest.raises(Denied, match="was revoked"):
        site.client(gone.secret).list()


def test_revoking_a_token_ends_its_streams_and_the_tokens_made_with_it(site):
    ada = site.as_user(site.ada)
    parent = ada.access.create_token("parent", scopes="tokens", lifetime="1h")
    child = site.client(parent.secret).access.create_token("child", scopes="read", lifetime="9d")
    assert child.expires == parent.expires
    events = site.client(child.secret).events(timeout=30)
    with pytest.raises(Denied, match="another user's"):
        site.as_user(site.bob).access.revoke_token(parent.id)
    ada.access.revoke_token(parent.id)
    made, revoked = site.owner.access.audit(user=site.ada, last=2)
    assert (made.via, made.details.split()[0]) == (f"token {parent.id}", f"id={child.id}")
    assert (revoked.action, revoked.outcome) == ("RevokeToken", "done")
    with pytest.raises(Denied, match="was revoked"):
        list(events)
    assert not {parent.id, child.id} & {token.id for token in ada.access.tokens()}


def test_a_token_expires_even_in_a_stream(site):
    with pytest.raises(Denied, match="has expired"):
        list(site.client(site.token(site.ada, lifetime="2s")).events(timeout=30))


@pytest.mark.parametrize(
    ("who", "has", "options", "cause"),
    [
        ("ada", "tokens", {"scopes": "submit"}, "lack the scope submit"),
        ("ada", "tokens", {"scopes": "campaign:1"}, "lack the scope submit"),
        ("ada", "submit,tokens", {"scopes": "operate"}, "role user"),
        ("ada", "submit,tokens", {"user": "root"}, "Only an administrator"),
        ("operator", "tokens,operate", {"scopes": "delegate"}, "role operator"),
        ("admin", "tokens,operate", {"scopes": "admin"}, "lack the scope admin"),
        ("admin", "submit,tokens,admin", {"user": "root"}, "Only root"),
    ],
)
def test_nobody_passes_on_more_than_they_have(site, who, has, options, cause):
    with pytest.raises(Denied, match=cause):
        site.as_user(getattr(site, who), has).access.create_token("more", **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scopes": "write"}, "no scope 'write'"),
        ({"scopes": "campaign:1,read"}, "goes alone"),
        ({"scopes": "delegate,admin"}, "only with read and submit"),
        ({"lifetime": "400d"}, "366d"),
        ({"user": "no such user"}, "knows no Unix user"),
        ({"acts_for": "x"}, "goes with the scope delegate"),
    ],
)
def test_a_token_that_makes_no_sense_is_not_made(site, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        site.owner.access.create_token("bad", **options)


def test_a_portal_has_its_users_plain_rights_and_is_never_root(site):
    portal = site.token(site.admin, "delegate,submit", acts_for=[site.ada, site.admin, "root"])
    assert site.client(portal, site.ada).submit(["true"], hold=True).user == site.ada
    assert site.client(portal, site.admin).access.whoami().scopes == ("read", "submit")
    for user, cause in (("root", "No token can"), (site.bob, "may not act"), (None, "must name")):
        with pytest.raises(Denied, match=cause):
            site.client(portal, user).list()
    with pytest.raises(Denied, match="Only a delegating token"):
        site.client(site.token(site.admin, "admin"), site.ada).list()
    with pytest.raises(Denied, match="scope submit"):
        site.client(site.token(site.admin, "delegate", acts_for=site.ada), site.ada).reserve()


def test_most_hosts_are_not_believed_about_root_or_the_staff(site, login):
    def scopes(host, user):
        return set(site.client(word_of(host, user)).access.whoami().scopes)

    assert scopes(login, "root") == {"read"}
    assert scopes(login, site.admin) == scopes(login, site.ada) == {"read", "submit", "tokens"}
    assert "admin" in scopes(site.head, site.admin)
    with pytest.raises(Denied, match="admin_hosts"):
        site.client(word_of(login, site.operator)).resume("n1")
    with pytest.raises(Denied, match="lack the scope admin"):
        site.client(word_of(login, site.admin)).access.create_token("up", scopes="admin")
    site.reload('admin_hosts = "login"')
    assert "admin" in scopes(login, site.admin) & scopes(login, "root")
    site.reload()
    assert scopes(login, "root") == {"read"}


def test_only_a_fresh_word_that_the_host_itself_has_signed_counts(site, login):
    certificate, key = Keys(login.home).identity()
    good = word_of(login, site.ada)
    chain = {"x5c": jwt.get_unverified_header(good)["x5c"]}
    claims = jwt.decode(good, options={"verify_signature": False})
    own_key = new_key()
    for token in (
        sign(site.ada, 1, certificate, own_key),
        sign(site.ada, 1, new_authority(own_key), own_key),
        jwt.encode(claims, None, "none", chain),
        jwt.encode(claims, "a secret that is long enough for HMAC", "HS256", chain),
        jwt.encode(claims | {"exp": int(time.time()) - 600}, key, "ES256", chain),
        jwt.encode(claims | {"aud": "another"}, key, "ES256", chain),
        jwt.encode(claims, key, "ES256"),
        "nonsense",
        "ccs_" + "0" * 64,
    ):
        with pytest.raises(Denied):
            site.client(token).list()
    assert site.client(good).access.whoami().user == site.ada


@pytest.mark.slow
def test_a_revoked_host_takes_its_word_its_streams_and_its_tokens_with_it(site):
    word = site.client(word_of(site.cluster.join("lost", "--login"), site.ada))
    made, events = word.access.create_token("made there"), word.events(timeout=30)
    site.head.ccs("admin", "revoke", "lost")
    for call in (lambda: list(events), word.list, site.client(made.secret).list):
        with pytest.raises(Denied, match="revoked"):
            call()
    actions = {(it.action, it.details.split()[0]) for it in site.owner.access.audit()}
    assert ("RevokeHosts", "lost") in actions
    assert {"InviteHosts", "JoinHost"} <= {action for action, _ in actions}


def test_the_audit_trail_has_what_took_an_operator_and_no_command(site):
    ada, operator = site.as_user(site.ada), site.as_user(site.operator, "submit,operate")
    job, other = (ada.submit(["secret-program"], name="job", hold=True) for _ in range(2))
    mark = site.owner.access.audit(last=1)[0].id
    operator.cancel(operator.submit(["true"], hold=True))  # Any user could have done these.
    operator.submit(["secret-program"], name="urgent", hold=True, priority=3)
    operator.cancel(job)
    operator.withdraw(other)
    with pytest.raises(ccs.Refused):
        operator.hold(job)
    operator.drain("n8", "fan")
    operator.resume("n8")
    site.reload()
    trail = [it for it in site.owner.access.audit() if it.id > mark]
    assert [it.action for it in trail] == [
        *("Submit", "Cancel", "Withdraw", "Hold", "DrainNodes", "ResumeNodes", "ReloadConfig")
    ]
    assert {it.user for it in trail[:-1]} == {site.operator}
    assert (trail[1].details, trail[1].outcome) == (f"for {site.ada}: target={job.id}", "done")
    assert "has ended" in trail[3].outcome
    assert "secret" not in str(trail)
    assert "names=n8 reason=fan" in site.head.ccs("admin", "audit").stdout


def test_the_audit_trail_has_denials_but_cannot_be_flooded_with_them(site):
    ada, bob = site.as_user(site.ada), site.as_user(site.bob)
    job = ada.submit(["true"], hold=True)
    mark = site.owner.access.audit(last=1)[0].id
    for _ in range(5):
        with pytest.raises(Denied):
            bob.release(job)
    trail = [it for it in site.owner.access.audit() if it.id > mark]
    assert len(trail) in (1, 2)  # A new period may have begun.
    assert (trail[0].user, trail[0].action, trail[0].details) == (site.bob, "Release", "denied")
    assert f"{job.id} is {site.ada}'s" in trail[0].outcome
    bob.withdraw(job)  # As `ccs cancel` does. The refusal is in the answer.
    [last] = site.owner.access.audit(last=1)
    assert (last.user, last.action, last.details) == (site.bob, "Withdraw", "denied")
