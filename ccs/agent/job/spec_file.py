"""The `job` file of an attempt or a step: JSON, with an object for each named tuple.

The keys are the names of the fields. A reader ignores keys that it does not know, so a field with a
default may be added freely. Any other change needs a new VERSION, and a reader for the old one.
Bytes are written as Latin-1, which has a character for each of them. Tuples of numbers come back
as lists.
"""

import contextlib
import json
import os
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from ccs.agent.job import spec_file_v1
from ccs.agent.job.spec import Job, Step, Task
from ccs.agent.spool import AttemptDirectory

VERSION = 2
_JSON = json.JSONEncoder(check_circular=False)
_Saved = TypeVar("_Saved", Job, Step)


def save_job(directory: AttemptDirectory, job: Job) -> None:
    directory.job.write(_encode(job))


def save_step(attempt: AttemptDirectory, directory: AttemptDirectory, step: Step) -> None:
    """The shepherd may predate an upgrade, so the step gets the version of the attempt's file."""
    data = None
    with contextlib.suppress(OSError):  # The job may have removed the file.
        if attempt.job.read().startswith(b'{"version":'):
            data = _encode(step)
    if not data and step.tasks[0].program.container:  # The tasks must not run outside it instead.
        step = step._replace(tasks=[*map(_refusing_container, step.tasks)])
    directory.draft.write(data or spec_file_v1.encode_step(step))
    os.rename(directory.draft, directory.job)  # The shepherd may look at any moment.


def load(directory: AttemptDirectory, kind: type[_Saved]) -> _Saved:
    data, codec = directory.job.read(), _CODECS[kind]
    plain = json.loads(data) if data.startswith(b"{") else codec.write(spec_file_v1.decode(data))
    loaded: _Saved = codec.read(plain)
    return loaded


def _refusing_container(task: Task) -> Task:
    refusal = b"echo 'ccs: this job began before --image existed; submit it anew' >&2; exit 126"
    return task._replace(program=task.program._replace(arguments=[b"/bin/sh", b"-c", refusal]))


def _encode(saved: Job | Step) -> bytes:
    return _JSON.encode({"version": VERSION, **_CODECS[type(saved)].write(saved)}).encode()


class _Codec(NamedTuple):
    """Converts the values of one type to what JSON can hold, and back."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


_UNCHANGED = _Codec(lambda value: value, lambda saved: saved)
_BYTES = _Codec(lambda value: value.decode("latin1"), lambda saved: saved.encode("latin1"))
_ENVIRONMENT = _Codec(
    lambda value: {name.decode("latin1"): it.decode("latin1") for name, it in value.items()},
    lambda saved: {name.encode("latin1"): it.encode("latin1") for name, it in saved.items()},
)


def _codec(kind: Any) -> _Codec:
    """Build a codec from annotations once, as checking each value's type would slow short jobs."""
    if kind is bytes:
        return _BYTES
    if kind == dict[bytes, bytes]:
        return _ENVIRONMENT
    if hasattr(kind, "_fields"):
        return _codec_of_fields(kind)
    container = get_origin(kind)
    members = [_codec(it) for it in get_args(kind) if it not in (NoneType, ...)]
    if container is not frozenset and all(it is _UNCHANGED for it in members):
        return _UNCHANGED
    if len(members) > 1:
        return _Codec(
            lambda value: [it.write(each) for it, each in zip(members, value, strict=True)],
            lambda saved: tuple(it.read(each) for it, each in zip(members, saved, strict=True)),
        )
    [(write, read)] = members
    if container is UnionType:  # A None is passed over by `_codec_of_fields`.
        return members[0]
    return _Codec(lambda value: [*map(write, value)], lambda saved: container(map(read, saved)))


def _codec_of_fields(kind: Any) -> _Codec:
    fields = {name: _codec(each) for name, each in kind.__annotations__.items()}

    def write(value: Any) -> dict[str, Any]:
        pairs = zip(value._fields, value, strict=True)
        return {name: it if it is None else fields[name].write(it) for name, it in pairs}

    def read(saved: dict[str, Any]) -> Any:
        known = ((name, it) for name, it in saved.items() if name in fields)
        return kind(**{name: it if it is None else fields[name].read(it) for name, it in known})

    return _Codec(write, read)


_CODECS = {kind: _codec(kind) for kind in (Job, Step)}
