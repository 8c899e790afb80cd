"""Finds and signals all the processes of a job, without root or cgroups."""

import contextlib
import os
import resource
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ccs.agent.linux.syscalls import libc

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_RLIMIT_LOCKS = 10
_PRIME = 54_043_195_528_445_869
_BRANDS = range(2**62, 2**62 + 2**56)
_UNBRANDED = resource.getrlimit(_RLIMIT_LOCKS)
_NOISE_KIB = 512

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

of_libraries: set[int] = set()
"""Descriptors that C libraries hold. If we closed them, the next job's files would reuse them."""


def become_shepherd(attempt: str) -> None:
    """Adopt orphans, and mark every future descendant with a number, the attempt's brand.

    The brand finds a job's processes after their shepherd was killed. Saved pids go stale, sessions
    can be left, and environments are cleared. So the brand is stored as the limit on file locks,
    which Linux has ignored since 2.4, and which every descendant inherits.
    """
    adopt_orphans(b"ccs-shepherd")
    with contextlib.suppress(ValueError):  # The hard limit is lower. Jobs must still run.
        resource.setrlimit(_RLIMIT_LOCKS, (_brand(attempt), resource.getrlimit(_RLIMIT_LOCKS)[1]))


def resign() -> bool:
    """Undo `become_shepherd`. Return False if a child or memory peak would affect the next job."""
    with contextlib.suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        return False
    # The children's peak never falls. It is at least our own, since children begin as copies.
    own, theirs = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    if theirs.ru_maxrss > own.ru_maxrss + _NOISE_KIB:
        return False
    libc.prctl(_PR_SET_NAME, b"ccs-spare", 0, 0, 0)
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    resource.setrlimit(_RLIMIT_LOCKS, _UNBRANDED)
    return True


def adopt_orphans(own_name: bytes) -> None:
    libc.prctl(_PR_SET_NAME, own_name, 0, 0, 0)
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def close_all_but(*kept: int) -> None:
    """Close all descriptors but `kept`, stdin, stdout and stderr."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in kept:
            with contextlib.suppress(OSError):  # The listing's own descriptor is closed already.
                os.close(descriptor)


def fork() -> int:
    """Fork, and unset the child's wakeup pipe, so that its signals write to no descriptor."""
    if (pid := os.fork()) == 0:
        signal.set_wakeup_fd(-1)
    return pid


@contextlib.contextmanager
def calling_libraries() -> Iterator[None]:
    """Record the descriptors that C libraries leave open, such as the sockets of NSS modules."""
    ours = _descriptors() - of_libraries
    try:
        yield
    finally:
        of_libraries.clear()
        of_libraries.update(_descriptors() - ours)
        for descriptor in of_libraries:
            os.set_inheritable(descriptor, False)


def exterminate(attempt: str, kill_cgroup: Callable[[], None], seconds: float) -> bool:
    """Kill the processes that a dead shepherd left, and return whether all ended in time."""
    give_up = time.monotonic() + seconds
    kill_cgroup()
    while (strays := branded(attempt)) and time.monotonic() < give_up:
        send(strays, signal.SIGKILL)
        time.sleep(0.05)
    return not strays


def is_of_a_job(pid: int) -> bool:
    """Unlike `prlimit`, this file tells of other users' processes too."""
    with open(f"/proc/{pid}/limits", "rb") as limits:
        soft = next((it.split()[3] for it in limits if it.startswith(b"Max file locks")), b"")
    return soft.isdigit() and int(soft) in _BRANDS


def resident_bytes(pids: Iterable[int]) -> int:
    pages = 0
    for pid in pids:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/statm", "rb") as file:
            pages += int(file.read().split()[1])
    return pages * resource.getpagesize()


def branded(attempt: str) -> list[int]:
    """The living processes that an attempt's shepherd started, whoever their parent is now."""
    brand, found = _brand(attempt), []
    for pid in _all():
        with contextlib.suppress(OSError):  # The process is gone, or is another user's.
            if _brand_on(pid) == brand and not _is_dead(pid):
                found.append(pid)
    return found


def by_attempt(attempts: Iterable[str]) -> dict[str, list[int]]:
    """Find the processes of several attempts in one pass, with their shepherds and zombies."""
    found: dict[str, list[int]] = {attempt: [] for attempt in attempts}
    by_brand = {_brand(attempt): pids for attempt, pids in found.items()}
    for pid in _all() if found else ():
        with contextlib.suppress(OSError, KeyError):
            by_brand[_brand_on(pid)].append(pid)
    return found


def descendants() -> list[int]:
    """List this process's descendants, parents first."""
    me = os.getpid()
    listed = os.path.exists(f"/proc/{me}/task/{me}/children")
    children = _listed_children if listed else _scan_children().__getitem__
    family = [me]
    for pid in family:
        family += children(pid)
    return family[1:]


def catching(pids: Iterable[int], number: int) -> list[int]:
    """Return the processes that have a handler for signal `number`."""
    found = []
    for pid in pids:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/status", "rb") as file:
            caught = int(file.read().partition(b"\nSigCgt:")[2].split()[0], 16)
            if caught >> (number - 1) & 1:
                found.append(pid)
    return found


def send(pids: Iterable[int], *signals: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):  # The process is gone, or became another user.
            for number in signals:
                os.kill(pid, number)


def _brand(attempt: str) -> int:
    """Hash the attempt's path without hashlib, whose OpenSSL would make each fork slower."""
    return _BRANDS.start + int.from_bytes(os.fsencode(attempt)) % _PRIME


def _brand_on(pid: int) -> int:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except PermissionError:
        if os.geteuid():
            raise
    # In most containers, root may kill other users' processes but lacks CAP_SYS_RESOURCE.
    with open(f"/proc/{pid}/limits", "rb") as file:
        soft = file.read().partition(b"Max file locks")[2].lstrip().partition(b" ")[0]
    return int(soft) if soft.isdigit() else 0


def _descriptors() -> set[int]:
    """List the open descriptors, without the one that the listing itself uses."""
    listing = os.open("/proc/self/fd", os.O_RDONLY)
    os.close(listing)  # `listdir` reuses this number, since it is the lowest free one.
    return set(map(int, os.listdir("/proc/self/fd"))) - {listing}


def _listed_children(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as file:
                children += map(int, file.read().split())
    return children


def _scan_children() -> dict[int, list[int]]:
    """Map parents to children by scanning /proc, for kernels that do not list children."""
    children = defaultdict(list)
    for pid in _all():
        with contextlib.suppress(OSError, IndexError):
            children[int(_status(pid)[1])].append(pid)
    return children


def _is_dead(pid: int) -> bool:
    # A process whose main thread alone has ended looks like a zombie too.
    return _status(pid)[:1] == [b"Z"] and len(os.listdir(f"/proc/{pid}/task")) <= 1


def _status(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the name, which may hold any character."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def _all() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]
