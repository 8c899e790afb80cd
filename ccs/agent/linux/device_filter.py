"""A BPF program that keeps a cgroup of version 2 from opening given devices."""

import ctypes
import os
import struct
from collections.abc import Iterable

from ccs.agent.linux.syscalls import syscall

# From linux/bpf.h.
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _JUMP_UNLESS_EQUAL, _SET, _EXIT = 0x61, 0x57, 0x55, 0xB7, 0x95
_VERDICT, _CONTEXT, _KIND, _MAJOR, _MINOR = range(5)  # Registers.


def deny(cgroup: str, devices: Iterable[int]) -> None:
    """`devices` are the numbers of character devices, as in `st_rdev`."""
    code = _program(devices)
    text, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"MIT")
    addresses = ctypes.addressof(text), ctypes.addressof(licence)
    program = _bpf(
        _PROG_LOAD, struct.pack("IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(code) // 8, *addresses)
    )
    try:
        target = os.open(cgroup, os.O_RDONLY)
        try:
            _bpf(_PROG_ATTACH, struct.pack("IIII", target, program, _CGROUP_DEVICE, _ALLOW_MULTI))
        finally:
            os.close(target)
    finally:
        os.close(program)


def _program(devices: Iterable[int]) -> bytes:
    code = [
        _instruction(_LOAD_WORD, _KIND, _CONTEXT, offset=0),
        _instruction(_AND, _KIND, value=0xFFFF),
        _instruction(_LOAD_WORD, _MAJOR, _CONTEXT, offset=4),
        _instruction(_LOAD_WORD, _MINOR, _CONTEXT, offset=8),
    ]
    for device in devices:
        code += [
            _instruction(_JUMP_UNLESS_EQUAL, _KIND, offset=4, value=_CHARACTER_DEVICE),
            _instruction(_JUMP_UNLESS_EQUAL, _MAJOR, offset=3, value=os.major(device)),
            _instruction(_JUMP_UNLESS_EQUAL, _MINOR, offset=2, value=os.minor(device)),
            _instruction(_SET, _VERDICT, value=0),
            _instruction(_EXIT),
        ]
    return b"".join([*code, _instruction(_SET, _VERDICT, value=1), _instruction(_EXIT)])


def _instruction(
    code: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0
) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | target, offset, value)


def _bpf(command: int, attributes: bytes) -> int:
    return syscall("bpf", command, attributes, len(attributes))
