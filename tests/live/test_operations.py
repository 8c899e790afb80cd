"""Metrics, notices, retention and logs, on one real island."""

import json
import socket
import ssl
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import FOUR_NODES, wait_for
from tests.peers.mail import MailServer, certify_localhost, free_port

ONE_NODE = FOUR_NODES.replace("n[1-4]", "n1")


@pytest.fixture(scope="module")
def island(start_module_island):
    return start_module_island(ONE_NODE)


def configure(island, text):
    island.config.write_text(ONE_NODE + text)
    island.ccs("admin", "reload")


def scrape(url, tls=None):
    """Empty while nothing listens."""
    direct = urllib.request.ProxyHandler({})
    opener = urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=tls))
    try:
        text = opener.open(f"{url}/metrics", timeout=8).read().decode()
    except OSError:
        return {}
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}


def test_metrics_count_what_happens_and_move_to_tls_with_a_reload(island, tmp_path):
    port, client = free_port(), island.client()
    configure(island, f"[metrics]\nport = {port}\n")
    client.wait(client.submit(["false"], chdir=tmp_path).id)
    jobs = [client.submit(["sleep", "600"], nodes=1, chdir=tmp_path).id for _ in range(3)]
    figures = wait_for(lambda: scrape(f"http://127.0.0.1:{port}"))
    for job in jobs[::-1]:
        client.cancel(job)
    expected = {
        "ccs_requests running": 1,
        "ccs_requests planned": 2,
        "ccs_ended_total failed": 1,
        "ccs_events_total submitted": 4,
        "ccs_wait_seconds_count": 2,
        "ccs_nodes up": 1,
        "ccs_cpus allocated": 2,
        "ccs_memory_bytes configured": 2 * 1024**3,
        "ccs_store_up": 1,
    }
    assert {name: figures[name] for name in expected} == expected

    certificate, key = certify_localhost(tmp_path)
    tls = f'certificate = "{certificate}"\nkey = "{key}"\n'
    configure(island, f"[metrics]\nport = {port}\n{tls}")
    url, trust = f"https://localhost:{port}", ssl.create_default_context(cafile=certificate)
    wait_for(lambda: scrape(url, trust))
    with socket.create_connection(("127.0.0.1", port)):  # It says nothing, and holds up nobody.
        assert scrape(url, trust)["ccs_ended_total failed"] == 1
    assert not scrape(f"http://127.0.0.1:{port}")


def test_a_notice_outlives_a_dead_mail_server_and_a_restart(island):
    server = MailServer()
    configure(island, f'[mail]\nport = {server.port}\nsender = "ccs@example.org"\n')
    id = island.json("submit", "--notify", "end", "--mail", "me@example.org", "--", "true")["id"]
    wait_for(lambda: "A notice has to wait" in island.home.log("planning").read_text())
    island.ccs("restart")
    with server:
        (mail,) = wait_for(lambda: server.mails)
    assert (mail["To"], mail["Subject"]) == (
        "me@example.org",
        f"[lab] Job {id} (true) has completed",
    )


def test_old_history_goes_while_usage_and_ids_stay(island):
    client = island.client()
    id = island.json("submit", "--", "sleep", "1")["id"]
    client.wait(id)
    wait_for(lambda: not client.list())
    usage = island.ccs("usage", "--by", "request", "--csv").stdout
    assert f"\n{id}," in usage
    configure(island, '[history]\nkeep = "1s"\n')
    wait_for(lambda: not island.json("ls", "--all"))
    assert island.ccs("usage", "--by", "request", "--csv").stdout == usage
    assert island.json("submit", "--hold", "--", "true")["id"] == id + 1


def test_each_daemon_logs_json(island):
    for daemon in island.pids():
        entry = json.loads(island.home.log(daemon).read_text().splitlines()[0])
        assert (entry["daemon"], entry["level"]) == (daemon, "info")
