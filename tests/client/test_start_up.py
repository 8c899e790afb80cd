"""A command imports only what it uses, since importing is most of its time."""

import subprocess
import sys

import pytest

SLOW = {"cryptography", "h11", "OpenSSL", "psutil", "pydantic", "rich", "sqlalchemy", "tomli_w"}


@pytest.mark.parametrize("command", ["views.ls", "jobs.submit"])
def test_a_quick_command_imports_nothing_slow(command):
    program = f"import sys, ccs, ccs.cli.{command}; ccs.Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "grpc" in loaded
    assert (SLOW | {"ccs.client.accounting"}).isdisjoint(loaded)
