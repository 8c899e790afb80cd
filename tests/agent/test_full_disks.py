"""A job that a full or broken disk keeps from beginning has not failed, wherever it was stopped."""

import contextlib
import itertools
import os
import subprocess
from pathlib import Path

import pytest

from ccs.agent.job.job_files import PUBLIC
from ccs.rpc.internal import work_pb2 as pb
from tests.agent.rig import Rig, until
from tests.disk import Disk, small_disk
from tests.needs import need

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def as_root():
    need(os.geteuid() == 0, "root, to mount a disk")


def test_whichever_of_its_files_is_one_too_many_a_job_is_barred_or_runs(tmp_path):
    rig = Rig(tmp_path)
    with small_disk(spool := rig.attempts.parent, 8), rig:
        subprocess.run(["mount", "-o", "remount,nr_inodes=64", spool], check=True)
        rig.start_agents()
        outcomes = []
        for room in range(12):
            with contextlib.suppress(OSError):
                for number in range(64):
                    (spool / f"ballast{room}.{number}").touch()
            for file in list(spool.glob("ballast*"))[:room]:
                file.unlink()
            order = rig.start("echo ran")
            outcomes.append((rig.finish(order).outcome, rig.output(order)))
            rig.apply(forgets=[order.attempt])
            until(lambda: not os.listdir(rig.attempts))
    in_turn = [outcome for outcome, _ in itertools.groupby(outcomes)]
    assert in_turn == [(pb.OUTCOME_UNFIT, b""), (pb.OUTCOME_EXITED, b"ran\n")]


def test_a_spool_that_has_turned_read_only_takes_its_node_out_and_fails_no_job(tmp_path):
    rig = Rig(tmp_path)
    with small_disk(spool := rig.attempts.parent, 8), rig:
        rig.start_agents()
        subprocess.run(["mount", "-o", "remount,ro", spool], check=True)
        finish, _ = rig.run("true")
        assert finish.outcome == pb.OUTCOME_UNFIT
        assert "Read-only file system" in finish.reason
        assert until(lambda: rig.health.get("n1")) == "the disk of its spool is full or broken"


def test_a_node_stays_out_while_the_disk_of_other_users_scratch_is_full(new_rig, unix_users):
    os.makedirs(PUBLIC, exist_ok=True)
    own_disk = f'mount -t tmpfs -o size=8m ccs {PUBLIC} && exec "$@"'
    rig, ada = new_rig(), unix_users[0]
    rig.start_agent(f"set -- unshare --mount sh -c '{own_disk}' sh \"$@\"")
    rig.until_up()
    as_ada = {"start": {"user": ada.pw_name}, "directory": os.fsencode(ada.pw_dir)}
    disk = Disk(Path(f"/proc/{rig.agent.pid}/root{PUBLIC}"))

    disk.fill()
    assert rig.run("true", **as_ada)[0].outcome == pb.OUTCOME_UNFIT
    first = until(lambda: rig.health.get("n1"))
    until(lambda: rig.health["n1"] != first)  # The agent has looked for room.
    assert rig.health["n1"] == f"the disk of {PUBLIC} is full or broken"

    disk.free()
    until(lambda: not rig.health["n1"])
    assert rig.run("true", **as_ada)[0].exit_code == 0
