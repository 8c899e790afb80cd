"""Single tries, with real processes and files but no island."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from ccs.campaigns.pilot.errors import NodeFailure
from ccs.campaigns.pilot.processes import Processes
from ccs.campaigns.pilot.scratch import Scratch
from ccs.campaigns.pilot.stage_out import Stores
from ccs.campaigns.pilot.task_wrapper import PilotContext, TaskWrapper
from ccs.client.campaigns import files
from ccs.rpc.v1 import campaign_pb2 as pb
from tests.campaigns.rig import step
from tests.needs import need


@pytest.fixture
def work():
    """Root may read and remove anything, so it acts as another."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with tempfile.TemporaryDirectory() as directory:
            yield Path(directory)
    finally:
        os.seteuid(user)


def attempt(work, command, store=None, serial=1, is_held=True, task=None, **keys):
    command = ["sh", "-pc", command] if isinstance(command, str) else command
    definition = pb.Definition(steps=[step("s", command=command, suffix=".out", **keys)])
    stores = Stores([os.fsencode(store or work / "out")])
    with contextlib.closing(Scratch(bytes(work), b"s")) as scratch:
        pilot_context = PilotContext(
            1, definition, scratch, stores, Processes(), lambda lease: is_held
        )
        lease = pb.Lease(number=1, serial=serial, spec=pb.TaskSpec(name=b"t", **task or {}))
        return TaskWrapper(pilot_context).run(lease, {}).attempt


def matched(work):
    (path := work / "data/a/x").parent.mkdir(parents=True)
    path.write_text("x")
    return {"values": {"item": b"a/x"}, "inputs": [files.describe(bytes(path))]}


def test_one_lost_input_fails_its_task_and_only_the_loss_of_all_condemns_the_node(work):
    task = matched(work)
    (work / "data/a/x").chmod(0)
    assert attempt(work, "cat", task=task).kind == "input"
    shutil.rmtree(work / "data/a")
    assert attempt(work, "cat", task=task).kind == "input"
    shutil.rmtree(work / "data")
    with pytest.raises(NodeFailure, match="is not there"):
        attempt(work, "cat", task=task)


def test_a_missing_program_or_common_download_is_the_fault_of_the_node(work):
    with pytest.raises(NodeFailure, match="blats cannot be run"):
        attempt(work, [f"{work}/blats"])
    with pytest.raises(NodeFailure, match="blats cannot be fetched"):
        attempt(work, ["{tool}"], fetch=[pb.Fetch(name="tool", url=f"{work}/blats")])
    assert attempt(work, ["{item}"], task={"values": {"item": b"./blats"}}).kind == "cannot run"


def test_a_task_is_killed_at_its_limit_and_leaves_no_result(work):
    assert attempt(work, "echo half; sleep 600", seconds=1).kind == "timeout"
    assert not (work / "out").exists()


def test_a_task_may_leave_directories_that_are_read_only(work):
    done = attempt(work, "cd {outdir}; mkdir d; echo 1 > d/f; chmod a-w d .")
    assert done.ending == pb.ENDING_DONE
    assert (work / "out/t/d/f").read_text() == "1\n"


def test_a_late_try_adds_no_file_to_those_of_a_newer_one(work):
    attempt(work, "touch {outdir}/newer", serial=2)
    assert attempt(work, "touch {outdir}/late", is_held=False).ending == pb.ENDING_LOST
    assert os.listdir(work / "out/t") == ["newer"]


@pytest.mark.parametrize("protocol", ["", "local://"])
def test_the_files_of_a_lost_try_do_not_mix_with_those_of_the_next(tmp_path, protocol):
    work = tmp_path  # Another user may be unable to import fsspec.
    store = f"{protocol}{work}/out"
    attempt(work, "echo lost; touch {outdir}/lost {outdir}/both", store)
    attempt(work, "touch {outdir}/new {outdir}/both", store, serial=2)
    assert [name for name in os.listdir(work / "out") if not name.startswith(".")] == ["t"]
    assert sorted(os.listdir(work / "out/t")) == ["both", "new"]
    assert list((work / "out").rglob("lost"))


def test_no_directory_in_outdir_is_dropped_silently(work):
    (work / "made").mkdir()
    (work / "made/f").write_text("1")
    attempt(work, f"ln -s {work}/made {{outdir}}/linked")
    assert (work / "out/t/linked/f").read_text() == "1"
    assert attempt(work, "cd {outdir}; mkdir d; touch d/f; chmod 0 d").kind == "stage-out"


def test_results_reach_another_file_system_and_a_late_try_replaces_none_there(work):
    is_apart = os.access("/dev/shm", os.W_OK) and os.stat("/dev/shm").st_dev != work.stat().st_dev
    need(is_apart, "a second file system, in /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        store = Path(other, "new/out")
        for serial, is_held, expected in ((1, True, "1\n"), (3, True, "3\n"), (2, False, "3\n")):
            attempt(work, f"echo {serial}", store, serial, is_held)
            kept = [each.read_text() for each in store.glob(".*")]
            assert (store / "t.out").read_text() == expected
            assert kept == (["1\n"] if serial > 1 else [])
