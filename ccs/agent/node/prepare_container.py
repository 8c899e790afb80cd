"""Turns the container that a job or a step has asked for into a part of its program."""

import os
from collections.abc import Sequence

from ccs.agent.job import container_state
from ccs.agent.job.shebang import interpreter
from ccs.agent.job.spec import Container, Mount
from ccs.agent.node.job_environment import Place, parse
from ccs.agent.spool import AttemptDirectory
from ccs.rpc.v1 import request_pb2 as pb

_BASH_OR_SH = b"/bin/sh", b"-c", b'exec "$(command -v bash || echo /bin/sh)" "$@"', b"sh"


def container_of(
    asked: pb.Container, place: Place, directory: AttemptDirectory, wrapper: Sequence[bytes] = ()
) -> Container | None:
    if not asked.image:
        return None
    of_job = parse(place.order.command.environment).get(b"PATH", b"")
    return Container(
        image=asked.image,
        state=container_state.name_for(directory),
        job_files=os.fsencode(place.job_files.path),
        search_path=b":".join(filter(None, (of_job, os.environb.get(b"PATH")))),
        mounts=[Mount(it.source, it.destination, it.read_only) for it in asked.mounts],
        directory=asked.directory,
        variables=list(asked.variables),
        no_home=asked.no_home,
        wrapper=list(wrapper),
    )


def interpreter_inside(script: bytes) -> Sequence[bytes]:
    """Without a #! line, the image's bash runs a script. Small images have only sh."""
    return interpreter(script) if script.lstrip().startswith(b"#!") else _BASH_OR_SH
