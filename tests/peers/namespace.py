"""What the real batch systems share: a network namespace that holds all their processes."""

import contextlib
import os
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import psutil

from tests.harness import wait_for
from tests.needs import need

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

# Their name look-ups fail on a host that has no address but 127.0.0.1.
_PREPARE = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo && exec cat"


class Namespaced(ABC):
    """`run` runs any program inside the namespace, in `workdir`.

    For `Popen`, put `enter` before it and pass `env`.
    """

    def __init__(self, directory: Path, env: dict[str, str]) -> None:
        need(os.geteuid() == 0, "root, for a network namespace")
        self.workdir = directory / "work"
        self.workdir.mkdir(exist_ok=True)
        self.env = env
        self._daemons: list[subprocess.Popen[bytes]] = []

    @abstractmethod
    def _boot(self) -> None: ...

    @abstractmethod
    def _logs(self) -> Iterable[Path]: ...

    def __enter__(self) -> Self:
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", _PREPARE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.env,
        )
        assert self._holder.stdout.readline(), "cannot make a network namespace"
        self._namespace = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        assert self._namespace != os.readlink("/proc/self/ns/net")
        self.enter = ["nsenter", "--net", "--uts", f"--target={self._holder.pid}"]
        try:
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        wait_for(self._kill_all)
        self._holder.communicate()
        for daemon in self._daemons:
            daemon.wait()
        for log in sorted(self._logs()):  # pytest shows this if a test has failed.
            print(f"--- {log}\n{log.read_text(errors='replace')[-3000:]}")

    def run(
        self,
        *words: object,
        input: str = "",
        env: Mapping[str, str] | None = None,
        check: bool = True,
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [*self.enter, *map(str, words)],
            input=input,
            capture_output=True,
            text=True,
            cwd=self.workdir,
            env=self.env | dict(env or {}),
            timeout=timeout,
        )
        assert not (check and result.returncode), result
        return result

    def _start(self, *words: str) -> None:
        quiet = subprocess.DEVNULL
        self._daemons.append(
            subprocess.Popen(
                [*self.enter, *words], stdin=quiet, stdout=quiet, stderr=quiet, env=self.env
            )
        )

    def _kill_all(self) -> bool:
        """Jobs are no children of ours, but all that is in the namespace comes from us."""
        found = False
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == self._namespace:
                    os.kill(pid, signal.SIGKILL)
                    found = True
        return not found
