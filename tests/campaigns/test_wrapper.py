import email
import functools
import hashlib
import http.server
import os
import socket
import threading

import pytest
from aiosmtpd.controller import Controller

from ccs.campaigns.pilot.errors import Interrupted
from ccs.campaigns.pilot.stage_out import Claim, Stores
from tests.campaigns.jobs import campaign_json, provenance, results, run_file
from tests.harness import wait_for

TOOL = b'#!/bin/sh\ntr a-z A-Z < "$1"\n'


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def web(tmp_path):
    root = tmp_path / "www"
    root.mkdir()
    for name, data in {"tool": TOOL, "one": b"one\n", "two": b"two\nthree\n"}.items():
        (root / name).write_bytes(data)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_programs_and_inputs_are_fetched_and_results_go_to_the_first_store_that_works(island, web):
    (island.workdir / "broken").write_text("This is no directory.")
    rows = f"url,sum\n{web}/one,{sha256(b'one' + bytes([10]))}\n{web}/two,{sha256(b'forged')}\n"
    (island.workdir / "files.csv").write_text(rows)
    ended = run_file(
        island,
        f"""
        retries = 0
        out = ["broken/results", "nosuchprotocol://x", "local://{island.workdir}/spare"]
        [[steps]]
        name = "rows"
        csv = "files.csv"
        command = ["{{tool}}", "{{data}}"]
        fetch.tool = {{url = "{web}/tool", sha256 = "{sha256(TOOL)}"}}
        fetch.data = {{url = "{{url}}", sha256 = "{{sum}}"}}
        [[steps]]
        name = "pieces"
        input = "{web}/two"
        lines = 1
        command = "rev"
        """,
        check=False,
    )
    assert results(island, "spare") == {
        "rows/0000001.out": "ONE\n",
        "pieces/0000001.out": "owt\n",
        "pieces/0000002.out": "eerht\n",
    }
    assert [(each["kind"], each["example_number"]) for each in ended["failures"]] == [
        ("checksum", 2)
    ]


@pytest.mark.slow
def test_a_task_whose_result_cannot_be_stored_is_not_done(island):
    (island.workdir / "results").write_text("This is no directory.")
    ended = run_file(island, '[[steps]]\nname = "s"\ncommand = "echo fine"', check=False)
    assert (ended["state"], ended["tasks"]["done"]) == ("failed", 0)
    assert [(each["kind"], each["tries"]) for each in ended["failures"]] == [("stage-out", 4)]


@pytest.mark.slow
def test_pilots_leave_unfit_nodes_without_costing_a_try(island):
    done = run_file(
        island,
        """
        retries = 0
        pilots.check = "test $CCS_NODE != n1"
        [[steps]]
        name = "s"
        command = "echo $CCS_NODE"
        """,
    )
    assert results(island) == {"s.out": "n2\n"}
    assert len(provenance(island, done)[0]["tries"]) == 1


@pytest.mark.slow
def test_a_program_that_is_nowhere_ends_the_campaign_with_the_cause(island):
    ended = island.ccs("map", "--range", "1-9", "--wait", "--", "./blats", check=False)
    assert ended.returncode == 1
    assert "./blats cannot be run: No such file or directory" in ended.stdout
    campaign = campaign_json(island, "ls", "--all")[-1]
    assert (campaign["tasks"]["free"], campaign["failures"]) == (9, [])


@pytest.mark.parametrize("protocol", ["", "local://"])
def test_a_try_that_is_frozen_after_its_approval_still_cannot_replace_a_newer_result(
    tmp_path, protocol
):
    store = tmp_path / "store"
    store.mkdir()
    (store / "r").write_text("of an earlier campaign")

    def stage_out(text, serial, is_held):
        (tmp_path / text).write_text(text)
        stores = Stores([os.fsencode(f"{protocol}{store}")])
        stores.stage_out({b"r": os.fsencode(tmp_path / text)}, Claim(1, serial, is_held))

    def approved_and_overtaken():
        stage_out("newer", 2, lambda: True)
        return True

    with pytest.raises(Exception, match="No such file"):
        stage_out("late", 1, approved_and_overtaken)
    with pytest.raises(Interrupted):
        stage_out("later", 1, lambda: False)
    assert {path.name: path.read_text() for path in store.glob("[!.]*")} == {"r": "newer"}
    assert "of an earlier campaign" in [path.read_text() for path in store.glob(".*-replaced")]


@pytest.mark.slow
def test_the_service_starts_on_first_use_and_mails_a_link_at_the_end(start_island):
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content)))
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(inbox := Inbox(), "127.0.0.1", port, ready_timeout=30)
    server.start()
    try:
        mail = f'[mail]\nhost = "127.0.0.1"\nport = {port}\nsender = "ccs@example.org"'
        island = start_island(mail)
        assert "campaigns" not in island.pids()
        line = ["--range", "1-2", "--mail", "ada@example.org", "--out", "my results", "--wait"]
        island.ccs("map", *line, "--", "true")
        wait_for(lambda: not island.home.campaigns_wanted.exists())
    finally:
        server.stop()
    ((to, message),) = inbox
    assert (to, message["Subject"]) == (["ada@example.org"], "Campaign 1 (true) is done")
    text = message.get_payload(decode=True).decode()
    assert f"file://{island.workdir}/my%20results" in text
    assert "http://127.0.0.1:7480/campaigns/1/results.zip" in text
