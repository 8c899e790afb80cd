"""Version 1 of the `job` file: a pickle of release 0.1.0's named tuples.

The names here are that release's, and must not follow any change of today's modules or classes.
"""

import io
import pickle
from collections import namedtuple
from typing import Any

_FIELDS = {
    "Job": "node command limit grace gone_by leased hold user label hierarchies limits "
    "prolog epilog",
    "Program": "arguments directory environment umask cpus",
    "Streams": "stdout append stderr stdin kept terminal",
    "Hook": "name text limit environment log",
    "Hierarchy": "parent version controllers",
    "Limits": "cpus memory_mib processes denied_devices",
    "Step": "tasks terminal",
    "Task": "rank program is_fed",
}
_MODULE = b".".join((b"ccs", b"agent", b"job"))  # In parts, so that no renaming tool changes it.


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return namedtuple(name, _FIELDS[name])


def decode(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()[1]


def encode_step(step: Any) -> bytes:
    """`pickle.dumps` names only classes that it can import, so this puts the opcodes together."""
    tasks = (
        _instance(b"Task", _value(rank), _program(program), _value(is_fed))
        for rank, program, is_fed, *_ in step.tasks
    )
    listed = pickle.MARK + b"".join(tasks) + pickle.LIST
    saved = _instance(b"Step", listed, _value(step.terminal))
    return _value(1) + saved + pickle.TUPLE2 + pickle.STOP


def _program(program: Any) -> bytes:
    return _instance(
        b"Program", *(_value(getattr(program, it)) for it in _FIELDS["Program"].split())
    )


def _instance(name: bytes, *fields: bytes) -> bytes:
    kind = pickle.GLOBAL + b"%s\n%s\n" % (_MODULE, name)
    return kind + pickle.MARK + b"".join(fields) + pickle.TUPLE + pickle.REDUCE


def _value(value: object) -> bytes:
    """Protocol 3 has no frames and numbers its memo explicitly, so its pieces can be joined."""
    return pickle.dumps(value, 3).removesuffix(pickle.STOP)
