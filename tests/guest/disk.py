"""The guest's disk: a small /etc, two users, and this checkout installed in /opt/ccs.

The guest gets its programs, systemd among them, from this machine's /usr.
"""

import compileall
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[2]
PYTHON = Path(f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}")
USERS = {"alice": 1000, "bob": 1001}
_SYSTEM_USERS = {"root": 0, "messagebus": 100, "polkitd": 101, "nobody": 65534}
_FROM_THIS_MACHINE = ("pam.d", "security", "alternatives", "ld.so.cache", "os-release")
_NEEDED_UNITS = ("dbus.", "systemd-journald", "systemd-logind.")

_FILES = {
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/machine-id": "c" * 32 + "\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "etc/login.defs": "ENV_PATH PATH=/usr/local/bin:/usr/bin\n",
    # RemoveIPC keeps its default. Some distributions kill at logout, so the guest does too.
    "etc/systemd/logind.conf": "[Login]\nKillUserProcesses=yes\nUserStopDelaySec=0\n",
    "etc/systemd/system.conf": "[Manager]\nDefaultTimeoutStartSec=10min\n",
    "etc/systemd/system/usr-local-bin.mount": (
        "[Mount]\nWhat=/opt/ccs/bin\nWhere=/usr/local/bin\nOptions=bind\n"
    ),
    "etc/systemd/system/commands.service": (
        "[Unit]\nAfter=systemd-logind.service\nRequiresMountsFor=/usr/local/bin\n"
        "[Service]\nExecStart=/bin/bash /opt/tests/commands.sh\n"
    ),
    "etc/systemd/system/client.service": (
        "[Service]\nUser=alice\nWorkingDirectory=~\n"
        "ExecStart=/opt/ccs/bin/python /opt/tests/client.py\n"
    ),
    "opt/ccs/pyvenv.cfg": "home = /usr/bin\ninclude-system-site-packages = false\n",
    "opt/ccs/bin/ccs": (
        "#!/opt/ccs/bin/python\nimport sys\nfrom ccs.cli import main\nsys.exit(main())\n"
    ),
}


def make_tree(root: Path) -> None:
    for name in ("usr", "proc", "sys", "dev", "run", "tmp", "var/tmp", "var/lib", "var/spool"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "var/run").symlink_to("/run")
    (root / "tmp").chmod(0o1777)
    for name, text in _FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    subprocess.run(["cp", "-a", *_FROM_THIS_MACHINE, root / "etc"], cwd="/etc", check=True)
    shutil.copytree(Path(__file__).with_name("inside"), root / "opt/tests")
    _add_users(root)
    for fifo in ("question", "answer"):
        os.mkfifo(root / "home/alice" / fifo)
        os.chown(root / "home/alice" / fifo, USERS["alice"], USERS["alice"])
    _mask_other_units(root)
    enable(root, "commands.service")
    _install_ccs(root / "opt/ccs")
    subprocess.run(["chmod", "-R", "go+rX", root / "opt"], check=True)


def enable(root: Path, unit: str) -> None:
    wants = root / "etc/systemd/system/multi-user.target.wants"
    wants.mkdir(exist_ok=True)
    (wants / unit).symlink_to(f"../{unit}")


def write_image(root: Path, file: Path) -> None:
    command = ["/usr/sbin/mke2fs", "-q", "-t", "ext4", "-O", "^metadata_csum", "-d", root]
    subprocess.run([*command, "-E", "lazy_itable_init=0", file, "512M"], check=True)


def _add_users(root: Path) -> None:
    ids = (_SYSTEM_USERS | USERS).items()
    tables = {
        "passwd": (f"{name}:x:{id}:{id}::/home/{name}:/bin/sh\n" for name, id in ids),
        "shadow": (f"{name}:*:1::::::\n" for name, _ in ids),
        "group": (f"{name}:x:{id}:\n" for name, id in ids),
    }
    for table, lines in tables.items():
        (root / "etc" / table).write_text("".join(lines))
    for name, id in (USERS | {"root": 0}).items():
        (root / "home" / name).mkdir(parents=True)
        os.chown(root / "home" / name, id, id)


def _mask_other_units(root: Path) -> None:
    """Keep whatever else this machine has installed from running in the guest."""
    theirs, ours = Path("/usr/lib/systemd"), root / "etc/systemd"
    masks = {ours / it.relative_to(theirs) for it in theirs.glob("*-generators/*")}
    for unit in theirs.glob("*/*.target.wants/*"):
        if not unit.name.startswith(_NEEDED_UNITS):
            masks.add(ours / unit.parents[1].name / unit.name)
    for mask in masks:
        mask.parent.mkdir(exist_ok=True)
        mask.symlink_to(os.devnull)


def _install_ccs(venv: Path) -> None:
    """Copy ccs and what it requires, and compile them here, where that is quick."""
    packages = venv / "lib" / PYTHON.name / "site-packages"
    shutil.copytree(CHECKOUT / "ccs", packages / "ccs")
    for distribution in _required_by("ccs-planner").values():
        for file in distribution.files:
            if ".." not in file.parts and file.locate().exists():
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), packages / file)
    compileall.compile_dir(packages, quiet=2)
    (venv / "bin/python").symlink_to(PYTHON)
    (venv / "bin/ccs").chmod(0o755)


def _required_by(name: str) -> dict[str, metadata.Distribution]:
    found = {}
    for needed in map(Requirement, metadata.requires(name) or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            found |= {needed.name: metadata.distribution(needed.name)} | _required_by(needed.name)
    return found
