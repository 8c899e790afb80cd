import json
import sys
from datetime import datetime
from pathlib import Path

import pytest

from tests.harness import CCS, wait_for
from tests.peers.slurm import slurm  # noqa: F401
from tests.sessions.rig import ECHO, opened, printing, write_app

pytestmark = pytest.mark.slow

_VISIT = f"""if True:
    import socket, ssl, sys
    sys.path.insert(0, {str(Path(__file__).parents[2])!r})
    from ccs.sessions.registration import split
    from tests.sessions.rig import Visitor

    print(Visitor(sys.argv[1]).enter().seen()["node"])
    up = split(open(sys.argv[2]).read())[0]
    stranger = ssl._create_unverified_context()
    with stranger.wrap_socket(socket.create_connection((up.host, up.port))) as connection:
        try:
            connection.sendall(b"GET / HTTP/1.1\\r\\n\\r\\n")
            print(connection.recv(100))
        except OSError:
            print(b"")
"""


def test_a_session_starts_through_slurm_with_no_island(slurm, tmp_path):  # noqa: F811
    env = {"XDG_CONFIG_HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state")}
    last = printing("{'nodes': [n for n in it['nodes'] if n['up'] and n['cpus'] == 2][-1:]}")
    metadata = "launcher = slurm\npoll = 1s\n[request]\ntime = 10m"
    write_app(tmp_path / "ccs", "echo", metadata, run=ECHO, node_filter=last)

    def session(*words):
        return json.loads(slurm.run(CCS, "session", *words, "--json", env=env).stdout)

    with opened("start", "echo", env=slurm.env | env, enter=slurm.enter, cwd=tmp_path) as link:
        output = tmp_path / "state/ccs/sessions/s1/output"
        assert slurm.run(sys.executable, "-c", _VISIT, link, output).stdout == "n2\nb''\n"
    assert output.parent.stat().st_mode & 0o777 == 0o700
    assert slurm.run(CCS, "session", "logs", "s1", env=env).stdout == "echo is listening\n"
    job = session("extend", "s1", "5m")["job"]
    assert slurm.run("squeue", "-h", "-j", job, "-o", "%l").stdout == "15:00\n"

    booked = session("start", "echo", "--at", "+3h")
    ahead = datetime.fromisoformat(booked["start"]) - datetime.fromisoformat(booked["submitted"])
    assert (booked["state"], round(ahead.total_seconds() / 3600)) == ("pending", 3)
    for id in ("s1", booked["id"]):
        session("cancel", id)
    wait_for(lambda: not slurm.run("squeue", "-h").stdout, 60)
    assert [each["state"] for each in session("ls", "--all")] == ["ended", "ended"]
