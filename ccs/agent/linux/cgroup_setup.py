"""Finds out which cgroups an agent may create, and so which limits it can enforce."""

import contextlib
import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ccs.agent.linux import device_filter
from ccs.agent.linux.cgroup import DAEMONS, Hierarchy, read, write

PREFIX = "ccs-job-"
_RESOURCES = {"cpus": "cpuset", "memory": "memory", "processes": "pids", "gpus": "devices"}
_WANTED = frozenset({*_RESOURCES.values(), "cpuacct"})
_MOST_MOVES = 20


@dataclass(frozen=True, slots=True)
class Confinement:
    hierarchies: tuple[Hierarchy, ...]
    unenforced: dict[str, str]
    """For each resource that has no controller, the reason why."""

    @classmethod
    def none(cls, why: str) -> "Confinement":
        return cls((), dict.fromkeys(_RESOURCES, why))


def discover() -> Confinement:
    """A controller is in version 1 or in version 2, and a machine may have some in each."""
    usable: list[Hierarchy] = []
    missing, why = set(_WANTED), "the kernel offers no such controller to the agent's cgroup"
    for own in sorted(own_cgroups(), key=lambda each: each.version):
        # CPU time alone is not worth a cgroup: the shepherd can add it up too.
        if not missing & own.controllers - {"cpuacct"}:
            continue
        try:
            hierarchy = claim(own, frozenset(missing))
        except OSError as error:
            why = f"the agent cannot use its cgroup {own.parent} ({str(error.strerror).lower()})"
        else:
            usable.append(hierarchy)
            missing -= hierarchy.controllers
    unenforced = {name: why for name, controller in _RESOURCES.items() if controller in missing}
    return Confinement(tuple(usable), unenforced)


def own_cgroups() -> Iterator[Hierarchy]:
    """Yield this process's cgroups with the wanted controllers, which version 2 may still lack."""
    own = {}
    for line in _lines("/proc/self/cgroup"):
        _, controllers, name = line.split(":", 2)
        own[frozenset(filter(None, controllers.split(",")))] = Path(name)
    for line in _lines("/proc/self/mountinfo"):
        _, _, _, root, point, *_, kind, _, options = line.split(" ")
        for names, path in list(own.items()):
            is_it = kind == ("cgroup" if names else "cgroup2") and names <= {*options.split(",")}
            if is_it and path.is_relative_to(root):
                del own[names]
                parent = Path(point, path.relative_to(root))
                parent = parent.parent if parent.name == DAEMONS else parent
                yield Hierarchy(str(parent), 1 if names else 2, (names or _WANTED) & _WANTED)


def claim(own: Hierarchy, wanted: frozenset[str]) -> Hierarchy:
    """Prepare `own` for child cgroups, and return it with the wanted controllers that work."""
    controllers = set(own.controllers & wanted)
    trial = f"{own.parent}/{PREFIX}trial-{os.getpid()}"
    os.mkdir(trial)
    try:
        if own.version == 2:
            # Every cgroup of version 2 counts CPU time, and takes a program for devices.
            offered = controllers.intersection(read(f"{own.parent}/cgroup.controllers"))
            _hand_down(own.parent, offered)
            controllers &= {*offered, "cpuacct", "devices"}
            try:
                device_filter.deny(trial, ())
            except OSError:
                controllers.discard("devices")
        elif "devices" in controllers and os.geteuid() != 0:
            controllers.discard("devices")
    finally:
        os.rmdir(trial)
    return Hierarchy(own.parent, own.version, frozenset(controllers))


def _hand_down(parent: str, controllers: set[str]) -> None:
    """Enable controllers for child cgroups. Unless it is the root, the parent must be empty."""
    if controllers <= set(read(f"{parent}/cgroup.subtree_control")):
        return
    if os.path.exists(f"{parent}/cgroup.type"):
        _vacate(parent)
    write(f"{parent}/cgroup.subtree_control", " ".join(f"+{name}" for name in controllers))


def _vacate(parent: str) -> None:
    """Move all processes out of `parent`, repeatedly, since they may fork meanwhile. If one stayed,
    `+pids` would make the cgroup a threaded domain, below which no job could run."""
    for _ in range(_MOST_MOVES):
        if not (pids := read(f"{parent}/cgroup.procs")):
            return
        if not _is_delegated(parent):
            raise OSError(0, "it is shared, and not delegated")
        os.makedirs(f"{parent}/{DAEMONS}", exist_ok=True)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                write(f"{parent}/{DAEMONS}/cgroup.procs", pid)
    raise OSError(errno.EBUSY, "its processes cannot be moved")


def _is_delegated(cgroup: str) -> bool:
    """Whether systemd delegated the cgroup, or it is a container's root. An older systemd sets no
    mark that a user can read, so a unit that is named after ccs counts too."""
    with contextlib.suppress(OSError):
        if {"trusted.delegate", "user.delegate"}.intersection(os.listxattr(cgroup)):
            return True
    name = os.path.basename(cgroup)
    is_ours = name.startswith("ccs") and name.endswith((".service", ".scope"))
    return is_ours or os.path.ismount(cgroup)


def _lines(file: str) -> list[str]:
    try:
        return Path(file).read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
