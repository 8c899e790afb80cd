"""Turns an order into the files that a shepherd needs."""

import codecs
import os
import pickle
import time
from collections.abc import Mapping
from pathlib import Path

from ccs.agent.hardware import Hardware
from ccs.agent.job import Job
from ccs.agent.output import Outputs
from ccs.agent.spool import AttemptDirectory
from ccs.model.output import output_path
from ccs.model.time import stamp
from ccs.rpc.internal import work_pb2 as pb


def node_file(order: pb.Start) -> str:
    return "".join(f"{seat.node}\n" * seat.tasks for seat in order.seats)


def prepare_chore(order: pb.Start, directory: AttemptDirectory, log: Path) -> None:
    """A site's script runs in place, with the agent's environment, and gets no grace."""
    script, node, id = order.command.arguments[0], order.seats[0].node, order.attempt.id
    with log.open("ab") as file:
        file.write(b"--- %s %s, for %d\n" % (stamp(int(time.time())).encode(), script, id))
    arguments = [script]
    if not os.access(script, os.X_OK):
        arguments[:0] = _interpreter(Path(os.fsdecode(script)).read_bytes())
    ours = {b"CCS_JOB_ID": id, b"CCS_NODE": node, b"CCS_DEPLOYMENT": order.deployment}
    job = Job(
        arguments=arguments,
        directory=order.command.directory,
        environment=_with(dict(os.environb) | {b"PWD": order.command.directory}, ours),
        stdout=bytes(log),
        append=True,
        limit=order.limit,
    )
    directory.job.write_bytes(pickle.dumps(job))


def prepare_job(
    order: pb.Start, directory: AttemptDirectory, hardware: Hardware, outputs: Outputs
) -> None:
    command = order.command
    # An earlier attempt has used the input up, and this one would wait for it until its limit.
    is_fed = command.attached and order.attempt.number <= 1
    if is_fed:
        os.mkfifo(directory.stdin)
    directory.save_nodes(node_file(order))

    arguments = list(command.arguments)
    if command.script:
        script = _as_unix_text(command.script)
        directory.script.write_bytes(script)
        directory.script.chmod(0o700)  # For scripts that call "$0".
        arguments[:0] = [*_interpreter(script), bytes(directory.script)]

    if command.attached and not command.output:
        stdout, stderr = (bytes(outputs.kept(order.attempt.id, stderr=e)) for e in (False, True))
    else:
        array = order.array_id, order.array_index
        stdout = output_path(command.directory, command.output, order.attempt.id, *array)
        stderr = None

    size = command.terminal.rows, command.terminal.columns
    job = Job(
        arguments=arguments,
        directory=command.directory,
        environment=_environment(order, directory, hardware),
        umask=command.umask & 0o777 if command.HasField("umask") else None,
        cpus=[cpu for core, cpu in enumerate(hardware.cpus) if core in order.seats[0].cores],
        stdout=stdout,
        stderr=stderr,
        append=order.attempt.number > 1,
        terminal=size if is_fed and command.HasField("terminal") else None,
        limit=order.limit,
        grace=order.grace,
        gone_by=order.gone_by,
    )
    directory.job.write_bytes(pickle.dumps(job))


def _as_unix_text(script: bytes) -> bytes:
    script = script.removeprefix(codecs.BOM_UTF8)
    written_on_windows = script.partition(b"\n")[0].endswith(b"\r")
    return script.replace(b"\r\n", b"\n") if written_on_windows else script


def _interpreter(script: bytes) -> list[bytes]:
    """Read the #! line as the kernel would. Left to the kernel, it fails on a noexec spool."""
    line = script.partition(b"\n")[0]
    return (line.startswith(b"#!") and line[2:].strip().split(maxsplit=1)) or [b"/bin/sh"]


def _environment(
    order: pb.Start, directory: AttemptDirectory, hardware: Hardware
) -> dict[bytes, bytes]:
    entries = (entry.partition(b"=") for entry in order.command.environment)
    environment = {name: value for name, equals, value in entries if name and equals}
    environment[b"PWD"] = order.command.directory

    seat = order.seats[0]
    in_array = order.HasField("array_id")
    ours = {
        b"CCS_JOB_ID": order.attempt.id,
        b"CCS_ATTEMPT": order.attempt.number,
        b"CCS_ARRAY_ID": order.array_id if in_array else None,
        b"CCS_ARRAY_INDEX": order.array_index if in_array else None,
        b"CCS_NODE": seat.node,
        b"CCS_NODES": ",".join(each.node for each in order.seats),
        b"CCS_NODEFILE": directory.nodes,
        b"CCS_CPUS": sum(len(each.cores) for each in order.seats),
        b"CCS_TASKS": sum(each.tasks for each in order.seats),
        b"CCS_GPUS": sum(len(each.gpus) for each in order.seats),
        b"CCS_TIME_LIMIT": order.limit,
        b"CCS_DEPLOYMENT": order.deployment or None,
        b"CUDA_VISIBLE_DEVICES": ",".join(
            gpu for index, gpu in enumerate(hardware.gpus) if index in seat.gpus
        ),
    }
    return _with(environment, ours)


def _with(environment: dict[bytes, bytes], ours: Mapping[bytes, object]) -> dict[bytes, bytes]:
    for name, value in ours.items():
        if value is None:
            environment.pop(name, None)  # Inherited, if one job submitted another.
        else:
            environment[name] = os.fsencode(str(value))
    return environment
