"""A job that makes each kind of shared object, pauses, and prints those that it can still open."""

import ctypes
import os
import subprocess
import sys

name = sys.argv[1]
libc = ctypes.CDLL(None)
libc.sem_open.restype = ctypes.c_void_p
key, path = os.getpid(), f"/{name}".encode()
IPC_CREAT = 0o1000


def opened(*, create: bool) -> list[str]:
    posix, sysv = os.O_RDWR | os.O_CREAT * create, 0o600 | IPC_CREAT * create
    kinds = {
        "file": libc.shm_open(path, posix, 0o600) >= 0,
        "semaphore": libc.sem_open(path, posix, 0o600, 1),
        "segment": libc.shmget(key, ctypes.c_size_t(4096), sysv) >= 0,
        "sysv-semaphore": libc.semget(key, 1, sysv) >= 0,
    }
    return [kind for kind, is_there in kinds.items() if is_there]


opened(create=True)
subprocess.run(["sh", "/opt/tests/pause.sh", name], check=True)
print(*opened(create=False))
