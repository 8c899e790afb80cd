import json
import os
from pathlib import Path

import pytest

from ccs.admin.doctor import examine, exposure_findings, logout_finding
from ccs.config.file import read_island
from ccs.config.home import Home
from tests.cluster.loopback import Loopback
from tests.needs import need

SESSION = "0::/user.slice/user-1000.slice/session-3.scope"
DESKTOP = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/terminal.scope"


@pytest.mark.parametrize(
    ("cgroup", "settings", "lingers", "fix"),
    [
        (SESSION, "#KillUserProcesses=no", False, None),
        (SESSION, "#KillUserProcesses=yes", False, "enable-linger ada; then run: ccs restart"),
        (SESSION, "KillUserProcesses=yes\n#KillUserProcesses=no", True, "Run: ccs restart"),
        (SESSION, "KillUserProcesses=yes\nKillExcludeUsers=root ada", False, None),
        (DESKTOP, "", False, "enable-linger"),
        (DESKTOP, "KillUserProcesses=yes", True, None),
        ("0::/", "KillUserProcesses=yes", False, None),
    ],
)
def test_doctor_knows_when_a_logout_ends_the_island(cgroup, settings, lingers, fix):
    finding = logout_finding(cgroup, settings, "ada", lingers)
    assert finding.level == ("warning" if fix else "ok")
    assert (fix or "") in (finding.fix or "")


def test_doctor_reports_a_broken_config_and_starts_nothing(start_island):
    island = start_island(up=False)
    island.home.prepare()
    island.config.write_text("nmae = 'lab'")
    island.home.config_link.symlink_to(island.config)
    result = island.ccs("doctor", "--json", check=False)
    [problem] = [f for f in json.loads(result.stdout)["findings"] if f["level"] == "problem"]
    assert (result.returncode, problem["topic"], island.pids()) == (1, "config", {})
    assert 'Did you mean "name"?' in problem["text"]


@pytest.mark.slow
def test_doctor_sees_that_others_can_change_a_prolog(start_island, tmp_path):
    need(os.geteuid() == 0, "root, to own files")
    prolog = tmp_path / "prolog.sh"
    prolog.write_text("#!/bin/sh\n")
    prolog.chmod(0o757)
    head = Loopback(start_island, f'[scripts]\nprolog = "{prolog}"').head
    assert any(f"Others can change {prolog}" in it.text for it in examine(head.home))


def test_doctor_names_the_place_where_others_can_change_what_root_runs(tmp_path):
    need(os.geteuid() == 0, "root, to own files")
    script, link = tmp_path / "site" / "setup.sh", tmp_path / "link"
    script.parent.mkdir(0o755)
    script.touch(0o755)
    link.symlink_to(script)

    def exposed():
        return [it.text for it in exposure_findings([link, Path("/nothing")]) if it.level != "ok"]

    assert exposed() == []
    script.chmod(0o757)
    assert [str(link) in text or str(script) in text for text in exposed()] == [True, True]
    script.chmod(0o755)
    os.chown(script.parent, 1, 0)
    assert exposed() == [f"Others can change {script.parent}, and root runs what it finds there."]


def test_doctor_warns_if_others_can_change_a_clusters_policy_file(tmp_path):
    need(os.geteuid() == 0, "root, to own files")
    policy, config = tmp_path / "mine.py", tmp_path / "island.toml"
    policy.write_text("class Mine:\n    def order(self, waiting, now): return waiting")
    config.write_text('planning.policy = "./mine.py:Mine"')
    (home := Home(tmp_path / "home")).prepare()
    home.save_island(read_island(config))
    home.view_file.touch()  # Only a cluster's hosts have one.

    def is_named(mode):
        policy.chmod(mode)
        return any(it.topic == "root" and str(policy) in it.text for it in examine(home))

    assert (is_named(0o644), is_named(0o646)) == (False, True)
