"""The names that stored commands and installed files hold still lead to their code."""

import importlib.util
import subprocess
import sys

import pytest

from ccs import entry

RELEASED = (
    "agent.forkserver campaigns.driver campaigns.pilot client.gate client.parcels "
    "client.psij_executor compat.slurm.commands compat.slurm.enter compat.slurm.lodger "
    "launchers.gridengine launchers.island launchers.slurm sessions.host "
    "__main__ cli agent.__main__ campaigns.__main__ managers.access.__main__ "
    "managers.island.__main__ managers.machine.__main__ managers.planning.__main__"
)


@pytest.mark.parametrize("name", RELEASED.split())
def test_a_released_name_is_found(name):
    assert importlib.util.find_spec(f"ccs.{name}").origin.endswith(".py")


def test_each_fixed_name_leads_to_its_module():
    for name, place in entry.PLACES.items():
        assert importlib.util.find_spec(name).origin == importlib.util.find_spec(place).origin


def test_a_fixed_name_runs_as_a_program(tmp_path):
    command = [sys.executable, "-P", "-m", "ccs.client.parcels", tmp_path / "missing.call"]
    done = subprocess.run(command, env={"CCS_EXECUTOR_SECRET": "x"}, capture_output=True, text=True)
    assert "No such file" in done.stderr
    assert "missing.call" in done.stderr
