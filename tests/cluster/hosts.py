"""Hosts on one switch, each a set of namespaces with its own name, processes, /etc and /var/lib.

They share /tmp, and so the users' homes. Nothing of them is seen from outside, or outlives them.
"""

import os
import pwd
import subprocess
from collections.abc import Iterable
from pathlib import Path

import psutil

_BOOT = """
set -e
hostname "$1"
mount --bind "$2/etc" /etc
mount --bind "$2/lib" /var/lib
for directory in /run /var/spool /dev/shm; do mount -t tmpfs tmpfs $directory; done
chmod 755 /run /var/spool
ip link set lo up
echo booted
read -r _  # As the first process, this shell also reaps the orphans.
"""


class Machine:
    """`enter` goes before a command that is to run on it. It ends if the test's process does."""

    def __init__(self, *command: object) -> None:
        namespaces = ["--net", "--uts", "--ipc", "--mount", "--pid", "--fork", "--mount-proc"]
        self._process = subprocess.Popen(
            ["unshare", *namespaces, "--kill-child", *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
        )
        assert self._process.stdout.readline() == b"booted\n"
        (init,) = psutil.Process(self._process.pid).children()
        self.pid = init.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--ipc", "--mount"]
        self.enter.append("--pid")

    def ip(self, *commands: str) -> None:
        batch = "\n".join(commands)
        subprocess.run([*self.enter, "ip", "-batch", "-"], input=batch, text=True, check=True)

    def kill(self) -> None:
        if self._process.poll() is None:
            self._process.kill()
            self._process.communicate()  # The first process holds the pipe until it has gone too.


class Network:
    def __init__(self, directory: Path, names: Iterable[str], bin: Path) -> None:
        self.directory = directory
        self.addresses = {name: f"10.0.0.{number}" for number, name in enumerate(names, 1)}
        self.hosts: dict[str, Machine] = {}
        self.env = {"PATH": f"{bin}:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
        self._switch = Machine("sh", "-c", "echo booted; read -r _")
        self._switch.ip("link add switch type bridge", "link set switch up")

    def switch_on(self, name: str) -> None:
        disk = self.directory / name
        if not disk.exists():
            (disk / "lib").mkdir(parents=True)
            alone = ["flock", "/run/lock/ccs-test-users"]  # Another test may be adding a user.
            subprocess.run([*alone, "cp", "-a", "/etc", disk], check=True)
            table = {"localhost": "127.0.0.1", **self.addresses}
            (disk / "etc" / "hosts").write_text("".join(f"{a} {n}\n" for n, a in table.items()))
            (disk / "etc" / "resolv.conf").unlink(missing_ok=True)
        host = self.hosts[name] = Machine("bash", "-c", _BOOT, "init", name, disk)
        number = int(self.addresses[name].rpartition(".")[2])
        card = f"name eth0 address 02:00:00:00:00:{number:02x} netns {host.pid}"
        self._ip(f"link add name {name} type veth peer {card}", f"link set {name} master switch up")
        host.ip(f"address add {self.addresses[name]}/24 dev eth0", "link set eth0 up")

    def switch_off(self, name: str) -> None:
        """The cable goes first, so that no connection is closed."""
        self._ip(f"link delete {name}")
        self.hosts.pop(name).kill()

    def run(self, user: str, host: str, script: str) -> subprocess.CompletedProcess[str]:
        """In that user's home, as after a login."""
        entry = pwd.getpwnam(user)
        become = ["setpriv", f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", "--init-groups"]
        home = entry.pw_dir if entry.pw_uid else "/var/lib"
        shell = ["env", "-C", home, "bash", "-o", "pipefail", "-c", script]
        return subprocess.run(
            [*self.hosts[host].enter, *become, *shell],
            env=self.env | {"HOME": home, "USER": user, "LOGNAME": user},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def logs(self) -> str:
        return "\n".join(
            f"--- {log.parents[3].name}: {log.name}\n{log.read_text(errors='replace')[-3000:]}"
            for log in sorted(self.directory.glob("*/lib/ccs/logs/*.log"))
        )

    def close(self) -> None:
        for machine in (*self.hosts.values(), self._switch):
            machine.kill()

    def _ip(self, *commands: str) -> None:
        """On the switch, but with the process ids of the test."""
        enter = ["nsenter", f"--target={self._switch.pid}", "--net"]
        subprocess.run(
            [*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True
        )


def can_be_made() -> bool:
    probe = [
        "unshare",
        "--net",
        "--mount",
        "--pid",
        "--fork",
        "ip",
        "link",
        "add",
        "type",
        "bridge",
    ]
    return os.geteuid() == 0 and subprocess.run(probe).returncode == 0
