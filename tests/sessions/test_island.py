import os
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from ccs.sessions import transports
from ccs.sessions.gateway import Gateway
from ccs.sessions.sessions import Sessions
from tests.harness import FOUR_NODES, as_user, wait_for
from tests.sessions.rig import (
    ECHO,
    Visitor,
    once,
    opened,
    ports_of,
    printing,
    processes_of,
    session,
    settle,
    write_app,
)

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def island(start_module_island):
    island = start_module_island(FOUR_NODES)
    island.apps = settle(island)
    write_app(island.apps, "echo", "path = /first\n[request]\ntime = 1h", run=ECHO)
    return island


@pytest.fixture(scope="module")
def running(island):
    """An app with a form and a node-select, as the command line starts it."""
    files = {"form__html": "<input name=word><input name=size value=3>"}
    files["node_select"] = printing("{'node': it['nodes'][2]['name']}")
    write_app(island.apps, "asks", "extends = echo", **files)
    words = ("start", "asks", "--answer", "word=$(touch pwned); 'x")
    with opened(*words, env=island.env, cwd=island.workdir) as link:
        sessions = Sessions(island.client())
        yield link, sessions, (up := sessions.list()[-1])
    sessions.stop(up)
    island.client().wait(up.job, 60)


def test_the_link_leads_to_the_app_which_has_the_answers_as_data(running):
    visitor = Visitor(running[0]).enter()
    assert visitor.send("/.ccs").headers["location"] == f"http://{visitor.link.netloc}/first"
    seen = visitor.seen("/page", Cookie="own=1")
    assert seen["answers"] == {"form.html": {"word": "$(touch pwned); 'x", "size": "3"}}
    assert (seen["node"], seen["is_known"], seen["cookie"]) == ("n3", True, "own=1")


def test_each_request_needs_the_password_of_that_session_and_its_own_origin(running):
    link, sessions, up = running
    assert Visitor(link).send().status == 403
    assert Visitor(link).send("/.ccs/wrong").status == 403
    visitor = Visitor(link).enter()
    assert visitor.send(Host=f"127.0.0.1:{visitor.link.port}").status == 404
    assert visitor.send(body="x", Origin="http://127.0.0.1:7480").status == 403
    for site, dest, status in (("same-site", "script", 403), ("cross-site", "document", 200)):
        assert visitor.send(**{"Sec-Fetch-Site": site, "Sec-Fetch-Dest": dest}).status == status
    assert visitor.send(**{"Transfer-Encoding": "chunked"}).status == 411
    assert visitor.send(body="x", Origin=f"http://{visitor.link.netloc}").status == 200
    assert visitor.send(Authorization="").status == 403  # On the connection that was just let in.
    with Gateway() as gateway:
        other = Visitor(gateway.link(sessions.way_to(up)))
        assert other.link.hostname != visitor.link.hostname
        assert other.send(Authorization=visitor.password).status == 403


def test_the_app_has_no_port_and_its_secret_is_nowhere_public(island, running):
    link, sessions, up = running
    Visitor(link).enter().send("/chatter")
    log = wait_for(lambda: "... {}" in (log := sessions.log(up)) and log)
    assert "echo is listening" not in log
    assert Sessions(island.client()).get(up.id).registration == up.registration
    assert ports_of(island, up.id) == []
    ours = processes_of(island, up.id)
    public = [log, island.client().story(up.id), *map(psutil.Process.cmdline, ours)]
    assert up.registration.secret not in str(public)
    assert Path(up.registration.socket).parent.stat().st_mode & 0o777 == 0o700


@slow
def test_another_user_gets_nowhere_even_with_the_link(running, unix_users):
    visitor = Visitor(running[0]).enter()
    program = """if True:
        import http.client, socket, sys
        port, host, password, path = sys.argv[1:]
        connection = http.client.HTTPConnection("127.0.0.1", int(port))
        connection.request("GET", "/", headers={"Host": host, "Authorization": password})
        print(connection.getresponse().status, socket.socket(socket.AF_UNIX).connect_ex(path))
    """
    link = visitor.link
    words = (link.port, link.netloc, visitor.password, running[2].registration.socket)
    command = ["/usr/bin/python3", "-I", "-c", program, *map(str, words)]
    assert subprocess.check_output(command, text=True) == "200 0\n"
    assert subprocess.check_output([*as_user(unix_users[0]), *command], text=True) == "403 13\n"


def test_an_app_on_another_host_is_reached_through_the_island(island, running):
    up, body = running[2], os.urandom(300_000).hex()

    def relays():
        lines = (it.info["cmdline"] or () for it in psutil.process_iter(["cmdline"]))
        return [line for line in lines if up.registration.socket in line]

    with Gateway() as gateway:
        way = transports.by_relay(up.registration, island.client(), up.job, up.node)
        visitor = Visitor(gateway.link(way)).enter()
        assert visitor.seen(body=body)["body"] == body
        assert visitor.seen("/again")["path"] == "/again"
        assert len(relays()) == 1
        visitor.connection.close()
        wait_for(lambda: not relays())


@slow
def test_a_session_is_booked_ahead_extended_and_cancelled(island):
    booked = session(island, "start", "echo", "--at", "tomorrow 9am", "--cpus", 2)
    record = island.client().get(booked["id"])
    assert (booked["state"], booked["fixed"], booked["node"]) == ("pending", True, None)
    assert record.promised_start == record.at
    assert record.at.astimezone().hour == 9
    assert "booked for tomorrow 09:00" in island.ccs("session", "show", booked["id"]).stdout
    assert booked["id"] in [each["id"] for each in session(island, "ls")]
    island.ccs("session", "extend", booked["id"], "30m")
    assert island.client().get(record).time_limit.total_seconds() == 5400
    assert session(island, "cancel", booked["id"])["state"] == "ended"
    assert booked["id"] not in [each["id"] for each in session(island, "ls")]
    assert booked["id"] in [each["id"] for each in session(island, "ls", "--all")]


@slow
def test_the_end_of_a_session_closes_its_link_and_leaves_nothing(island):
    id, sessions = session(island, "start", "echo")["id"], Sessions(island.client())
    up = wait_for(lambda: (it := sessions.get(id)).registration and it)
    with Gateway() as gateway:
        visitor = Visitor(gateway.link(sessions.way_to(up))).enter()
        sessions.stop(up)
        island.client().wait(id, 60)
        assert visitor.send().status == 502
    assert not Path(up.registration.socket).parent.exists()


@slow
@pytest.mark.parametrize(
    ("metadata", "files", "words", "message"),
    [
        ("extends = jupyterlab\n[options]\nprogram = absent", {}, (), "pip install jupyterlab"),
        ("extends = jupyterlab\n[options]\nsetup = source absent", {}, (), "setup has failed"),
        ("[timeouts]\nrun = 1s", {"run": "exec sleep 99"}, (), "did not listen"),
        ("extends = echo", {"transform": "#!/bin/sh\necho Not today >&2; false"}, (), "Not today"),
        ("extends = echo", {"form__html": "<input name=a required>"}, (), "--answer a=VALUE"),
        ("extends = echo", {}, ("--answer", "b=1"), "has a field 'b'"),
        ("", {"run": "sleep 99 &\necho No licence.; exit 3"}, (), "has failed: No licence."),
        ("", {"run": "#!/absent"}, (), "The app cannot run"),
        ("", {}, (), "has no run script"),
    ],
)
def test_what_fails_says_why(island, metadata, files, words, message):
    write_app(island.apps, name := f"failing{time.time_ns()}", metadata, **files)
    result = island.ccs("session", "start", name, *words, check=False)
    assert result.returncode
    assert message in result.stderr


@slow
def test_an_app_with_its_own_start_script_is_started_by_that(island):
    start = """#!/bin/sh
    tee given.json | "$CCS_PYTHON" -P -m ccs.launchers.island start"""
    write_app(island.apps, "own", "extends = echo\npoll = 1s", start=start, form__html="")
    id = session(island, "start", "own", "--preset", 'form.html={"k": 1}', "--on", "n4")["id"]
    assert id == "s1"
    assert '"answers": {"form.html": {"k": 1}}' in (island.workdir / "given.json").read_text()
    with opened("open", id, env=island.env) as link:
        assert Visitor(link).enter().seen()["node"] == "n4"
    island.ccs("session", "cancel", id)
    once(island, id, "ended")


@pytest.mark.parametrize("app", ["jupyterlab", "terminal"])
def test_a_shipped_app_has_no_time_limit_unless_one_is_asked_for(island, app):
    booked = session(island, "start", app, "--at", "+1d")
    session(island, "cancel", booked["id"])
    assert booked["open_ended"]
