import re

import psutil
import pytest

from ccs import launchers
from ccs.launchers import JobState, JobStatus, LauncherError, Order
from ccs.model.errors import InvalidInput
from tests.harness import wait_for

ORDER = Order("n", ["echo", "$(x)"], "/", "/dev/null", 60, 60)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("CCS_SITE_DIRECTORY", str(tmp_path / "site" / "ccs"))

    def write(whose, name, text, mode=0o755):
        path = tmp_path / whose / "ccs" / "launchers" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((text if name.endswith(".ini") else f"#!/bin/sh\n{text}").encode())
        path.chmod(mode)
        return path

    return write


def test_a_site_overrides_file_by_file_and_a_user_overrides_the_site(write):
    write("site", "slurm/start", "")
    status = write("site", "slurm/status", "")
    start = write("user", "slurm/start", "")
    slurm = launchers.find("slurm")
    assert (slurm.file("start"), slurm.file("status")) == (start, status)
    assert "shipped" in slurm.file("terminate").parts


def test_a_launcher_can_extend_another_and_its_scripts_get_the_options(write):
    lines = [
        "\ufeff; Ours",
        "extends = slurm",
        "forms[] = a=1",
        "forms[]=b",
        "[options]",
        'CPUS="8" # Ours',
    ]
    write("site", "big/metadata.ini", "\r\n".join(lines))
    write("site", "big/transform", "cat")
    big = launchers.find("big").with_options({"partition": "long"})
    given = big.run("transform", {"answer": 42})
    assert launchers.names() == ["big", "ccs", "gridengine", "slurm"]
    assert big.metadata[""]["forms"] == ["a=1", "b"]
    assert (given["launcher"], given["answer"]) == ("big", 42)
    assert [given["options"][key] for key in ("cpus", "partition", "account")] == ["8", "long", ""]
    with pytest.raises(InvalidInput, match="no option 'queue'"):
        big.with_options({"queue": "x"})


def test_a_job_that_status_does_not_name_has_ended(write):
    write("site", "slurm/status", """echo '{"jobs": {"1": {"state": "pending", "start": 5}}}'""")
    assert launchers.find("slurm").status(["1", "2"]) == {
        "1": JobStatus(JobState.PENDING, 5),
        "2": JobStatus(JobState.ENDED),
    }


@pytest.mark.parametrize(
    ("key", "value"), [("start", 1_800_000_000_000), ("start", -1), ("cpus", 2**63), ("cpus", -1)]
)
def test_a_status_with_a_number_out_of_range_is_the_scripts_fault(write, key, value):
    job = f'{{"state": "pending", "{key}": {value}}}'
    write("site", "slurm/status", f"""echo '{{"jobs": {{"1": {job}}}}}'""")
    with pytest.raises(LauncherError, match=f'status script of slurm gave.* "{key}"'):
        launchers.find("slurm").status(["1"])


@pytest.mark.parametrize(
    ("script", "mode", "message"),
    [
        ("echo 'Over your quota.' >&2; exit 1", 0o755, "of slurm failed: Over your quota."),
        ("echo Submitted batch job 7", 0o755, "which is not a JSON object"),
        ("echo '{}'", 0o755, 'gave no "id"'),
        ("head -c 5000000 /dev/zero", 0o755, "printed over 4 MiB"),
        ("", 0o644, "chmod +x"),
    ],
)
def test_a_script_that_fails_shows_its_message(write, script, mode, message):
    write("site", "slurm/start", script, mode)
    with pytest.raises(LauncherError, match=re.escape(message)):
        launchers.find("slurm").start(ORDER)


def test_a_script_that_hangs_is_killed_with_its_children(write, tmp_path):
    def is_left():
        return any(
            str(tmp_path) in (it.info["cmdline"] or ()) for it in psutil.process_iter(["cmdline"])
        )

    write("site", "slurm/metadata.ini", "[timeouts]\nstart = 1s")
    write("site", "slurm/start", f"sh -c 'sleep 600; :' {tmp_path} & wait")
    with pytest.raises(LauncherError, match="took over 1s"):
        launchers.find("slurm").start(ORDER)
    wait_for(lambda: not is_left())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("own", "extends = own", "makes a circle"),
        ("own", "extends = pbs", "No directory 'pbs'"),
        ("own", "\nnonsense", "line 2"),
        ("../launchers/own", "", "No directory"),
    ],
)
def test_a_broken_directory_is_refused(write, name, text, message):
    write("site", "own/metadata.ini", text)
    with pytest.raises(InvalidInput, match=message):
        launchers.find(name)
