"""A real island in a directory of its own, and a way to wait for things."""

import contextlib
import json
import os
import pwd
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil

from ccs import Client
from ccs.config.home import Home
from ccs.config.locks import holders

T = TypeVar("T")

CCS = str(Path(sys.executable).with_name("ccs"))

FOUR_NODES = """\
name = "lab"

[planning]
policy = "fcfs"
guaranteed_per_user = 16
kill_grace = "1s"

[[partitions]]
name = "main"
sharing = "whole-node"

[[nodes]]
names = "n[1-4]"
partition = "main"
cpus = 2
memory = "2G"
gpus = 0
agent = "local"
"""

_MARK = "TEST_ISLAND"


def wait_for(condition: Callable[[], T], timeout: float = 30) -> T:
    """The first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not so after {timeout} s: {condition}"
        time.sleep(0.02)
    return value


def as_user(user: pwd.struct_passwd) -> list[str]:
    """The words before a command. Popen's `user` would fork beside gRPC's threads."""
    ids = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    return ["setpriv", *ids, "env"]  # setpriv's own exec still has root's rights.


def install_into(directory: Path, python: str) -> Path:
    """Install this checkout as a user would, and return the directory of its programs."""
    root, source, venv = Path(__file__).parents[1], directory / "source", directory / "venv"
    shutil.copytree(
        root, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "compiled")
    )
    subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True, umask=0o022)
    plain = os.environ | {"CCS_KERNEL": "python"}  # Compiling would only take time.
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    subprocess.run(
        [*pip, "install", "--quiet", f"{source}[postgres]"], check=True, umask=0o022, env=plain
    )
    return venv / "bin"


class LiveIsland:
    """It does not run until `up`. Commands and jobs run in `workdir`."""

    def __init__(self, directory: Path) -> None:
        self.home = Home(directory / "home")
        self.config = directory / "island.toml"
        self.workdir = directory / "work"
        self.workdir.mkdir()
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("CCS_")}
        self.env |= {
            "CCS_HOME": str(self.home.path),
            "XDG_CONFIG_HOME": str(directory / "config"),
            _MARK: str(directory),
        }
        self._clients = contextlib.ExitStack()

    def up(self, config_text: str | None = None) -> None:
        if config_text is None:
            self.ccs("up")
        else:
            self.config.write_text(config_text)
            self.ccs("up", "--config", self.config)

    def ccs(
        self, *args: object, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [CCS, *map(str, args)],
            input=input or "",
            capture_output=True,
            text=True,
            cwd=self.workdir,
            env=self.env,
            timeout=120,
        )
        assert "Traceback (most recent call last)" not in result.stderr, result.stderr
        assert not (check and result.returncode), f"{result}\n{self.logs()}"
        return result

    def json(self, command: str, *args: object) -> Any:
        return json.loads(self.ccs(command, "--json", *args).stdout)

    def client(self) -> Client:
        """Its jobs run in the test's own directory, unless they are given `chdir`."""
        return self._clients.enter_context(Client(home=self.home.path, patient=True))

    def pids(self) -> dict[str, int]:
        """Of the daemons that run now."""
        return holders(self.home)

    def processes(self) -> list[psutil.Process]:
        """Daemons, shepherds and commands, which all inherit a mark, and their descendants."""
        found = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == self.env[_MARK] or any(
                    word.startswith(str(self.home.path)) for word in process.cmdline()
                ):
                    found |= {process, *process.children(recursive=True)}
        return list(found)

    def logs(self) -> str:
        return "\n".join(
            f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}"
            for log in sorted(self.home.logs.glob("*.log"))
        )

    def destroy(self) -> None:
        print(self.logs())  # pytest shows this if the test has failed.
        self.end()

    def end(self) -> None:
        self._clients.close()
        wait_for(self._kill_all)
        shutil.rmtree(self.home.runtime)

    def _kill_all(self) -> bool:
        processes = self.processes()
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return not processes
