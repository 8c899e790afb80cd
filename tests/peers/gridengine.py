"""Debian's Grid Engine: a cell of its own, in a network namespace of its own.

Import the fixture `gridengine` into a test module, which then shares one cell.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.harness import wait_for
from tests.needs import need
from tests.peers.namespace import PATH, Namespaced

_SHARE, _LIB = Path("/usr/share/gridengine"), Path("/usr/lib/gridengine")
_IN_THE_FOREGROUND = ("env", "SGE_ND=1")


class GridEngine(Namespaced):
    """One host, `localhost`, with 4 slots in the queue `main` and the environment `smp`."""

    def __init__(self, directory: Path) -> None:
        for program in ("sge_qmaster", "sge_execd", "qsub"):
            need((_LIB / program).exists(), "Debian's gridengine-master, -exec and -client")
        self.home = directory / "cell"
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SGE_", "CCS_"))}
        env |= {
            "SGE_ROOT": str(self.home),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": "6444",
            "SGE_EXECD_PORT": "6445",
            "PATH": PATH,
        }
        super().__init__(directory, env)

    def _boot(self) -> None:
        self.run("hostname", "localhost")
        self._make_cell()
        self._start(*_IN_THE_FOREGROUND, "sge_qmaster")
        wait_for(lambda: not self.run("qconf", "-sh", check=False).returncode, 60)
        self._configure()
        self._start(*_IN_THE_FOREGROUND, "sge_execd")
        wait_for(lambda: "main@" in self.run("qselect", "-l", "arch=*", check=False).stdout, 60)

    def _logs(self) -> Iterator[Path]:
        return self.home.rglob("messages")

    def _make_cell(self) -> None:
        common = self.home / "default" / "common"
        for directory in (common, *(self.home / name for name in ("db", "qmaster", "execd"))):
            directory.mkdir(parents=True)
        (common / "act_qmaster").write_text("localhost\n")
        (common / "bootstrap").write_text(
            _with(
                (_SHARE / "default-bootstrap").read_text(),
                admin_user="none",
                spooling_params=self.home / "db",
                qmaster_spool_dir=self.home / "qmaster",
                binary_path=_LIB,
            )
        )
        (self.home / "global").write_text(
            _with(
                (_SHARE / "default-configuration").read_text(),
                execd_spool_dir=self.home / "execd",
                mailer="/bin/true",
                login_shells="none",
                min_uid=0,
                min_gid=0,
                load_report_time="00:00:05",
            )
        )
        self.run(_LIB / "spoolinit", "berkeleydb", "libspoolb", self.home / "db", "init")
        resources = _SHARE / "util" / "resources"
        for what, source in (
            ("configuration", self.home / "global"),
            ("complexes", resources / "centry"),
            ("usersets", resources / "usersets"),
            ("managers", "root"),
        ):
            self.run(_LIB / "spooldefaults", what, source)

    def _configure(self) -> None:
        def edit(show: str, apply: str, **values: object) -> None:
            (self.home / "draft").write_text(_with(self.run("qconf", show).stdout, **values))
            self.run("qconf", apply, self.home / "draft")

        self.run("qconf", "-as", "localhost")
        edit("-ssconf", "-Msconf", schedule_interval="0:0:1", job_load_adjustments="NONE")
        self.run("qconf", "-ap", "smp", env={"EDITOR": self._editor(slots=4)})
        edit(
            *("-sq", "-Aq"),
            qname="main",
            hostlist="localhost",
            slots=4,
            pe_list="smp",
            load_thresholds="NONE",
        )

    def _editor(self, **values: object) -> str:
        """qconf takes a file for unchanged unless its time differs."""
        edits = "".join(f"s/^{key} .*/{key} {value}/;" for key, value in values.items())
        editor = self.home / "editor"
        editor.write_text(f"#!/bin/sh\nsed -i '{edits}' \"$1\" && touch -d '1 minute' \"$1\"\n")
        editor.chmod(0o755)
        return str(editor)


def _with(text: str, **values: object) -> str:
    for key, value in values.items():
        text, found = re.subn(rf"(?m)^{key}\s.*", f"{key} {value}", text)
        assert found, key
    return text


@pytest.fixture(scope="module")
def gridengine(tmp_path_factory: pytest.TempPathFactory) -> Iterator[GridEngine]:
    with GridEngine(tmp_path_factory.mktemp("gridengine")) as cell:
        yield cell
