"""System calls for which libc has no wrapper, or one that does too much."""

import ctypes
import errno
import os

_GENERIC = {"setgroups": 159, "setresuid": 147, "setresgid": 149, "bpf": 280, "keyctl": 219}
_NUMBERS = {
    "x86_64": {"setgroups": 116, "setresuid": 117, "setresgid": 119, "bpf": 321, "keyctl": 250},
    "ppc64le": {"setgroups": 81, "setresuid": 164, "setresgid": 169, "bpf": 361, "keyctl": 271},
    "aarch64": _GENERIC,
    "riscv64": _GENERIC,
}.get(os.uname().machine, {})

libc = ctypes.CDLL(None, use_errno=True)


def syscall(name: str, *arguments: int | bytes) -> int:
    if name not in _NUMBERS:
        raise OSError(errno.ENOSYS, f"ccs does not know {name} on {os.uname().machine}")
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (_NUMBERS[name], *arguments))
    if (result := int(libc.syscall(*words))) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
