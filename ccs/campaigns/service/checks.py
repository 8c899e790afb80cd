"""The service's validation of definitions and tasks. The SDK has friendlier checks first."""

import math
import re

from ccs.client.campaigns import limits
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_DURATION, MAX_MEMORY_MIB, MAX_NAME_LENGTH
from ccs.model.terms import Terms
from ccs.rpc import convert
from ccs.rpc.v1 import campaign_pb2 as pb

_MAX_MOVES = 100
_MAX_STORE_BYTES = 4_096


def check_definition(definition: pb.Definition) -> None:
    pilots = definition.pilots
    _within("the length of the name", len(definition.name), 0, MAX_NAME_LENGTH // 2)
    _within("the number of steps", len(definition.steps), 1, limits.MAX_STEPS)
    _within("the number of launchers", len(definition.launchers), 1, limits.MAX_LAUNCHERS)
    _within("the number of stores", len(definition.stores), 1, 16)
    _within("the number of pilots", pilots.most, 1, limits.MAX_PILOTS)
    _within("a pilot's CPUs", pilots.cpus, 0, limits.MAX_WIDTH)
    _within("a pilot's time", pilots.seconds, 0, MAX_DURATION)
    _within("the lease", pilots.lease_seconds, 1, MAX_DURATION)
    _within("the number of a pilot's arguments", len(pilots.command.arguments), 1, 1)
    convert.terms_from_proto(pilots.terms)
    Terms(mail=definition.mail or None)
    if not re.fullmatch(limits.WEB_ADDRESS, definition.web):
        raise InvalidInput("A campaign's web address must be one short http or https URL.")
    for place, step in enumerate(definition.steps):
        _within("the length of a step's name", len(step.name), 1, MAX_NAME_LENGTH)
        _within("the length of a command", len(step.command), 1, 100_000)
        _within("a task's CPUs", step.cpus, 1, limits.MAX_WIDTH)
        _within("a task's memory", step.memory_mib, 0, MAX_MEMORY_MIB)
        _within("a task's GPUs", step.gpus, 0, limits.MAX_WIDTH)
        _within("a task's nodes", step.nodes, 0, limits.MAX_WIDTH)
        _within("a task's time", step.seconds, 0, MAX_DURATION)
        _within("the retries", step.retries, 0, limits.MAX_RETRIES)
        if step.HasField("split"):
            _within("the size of a piece", step.split.count, 1, 10**9)
        if not step.HasField("gather_by"):
            _within("the number of steps before one that does not gather", len(step.after), 0, 1)
        if len(set(step.after)) < len(step.after) or any(not 0 <= at < place for at in step.after):
            raise InvalidInput(f"Step {step.name} may come only after earlier steps, once each.")


def check_key(key: str) -> None:
    _within("the length of the idempotency key", len(key), 0, MAX_NAME_LENGTH)


def check_task(task: pb.TaskSpec, number: int, first_steps: set[int]) -> None:
    if task.step not in first_steps:
        raise InvalidInput(f"Task {number} must belong to a step that comes after no other.")
    if task.parents and not 0 < min(task.parents) <= max(task.parents) < number:
        raise InvalidInput(f"Task {number} may wait only for earlier tasks.")
    if not task.name or task.ByteSize() > limits.MAX_SPEC_BYTES + 10 * len(task.parents):
        raise InvalidInput(f"Task {number} needs a name, and at most 64 KiB of values.")


def check_move(move: pb.Move, earlier: int) -> None:
    _within("the number of moves", earlier + 1, 1, _MAX_MOVES)
    _within("the length of a store", len(move.target), 1, _MAX_STORE_BYTES)


def check_priority(priority: int) -> None:
    _within("a priority", priority, -limits.MAX_PRIORITY, limits.MAX_PRIORITY)


def check_exchange(request: pb.ExchangeRequest) -> None:
    _within("the seconds left", request.seconds_left, -math.inf, MAX_DURATION)
    for capacity in (request.capacity, request.idle):
        _within("a pilot's CPUs", capacity.cpus, 0, 2**31)
    for report in request.reports:
        _within("the time of a command", report.attempt.command_seconds, 0, MAX_DURATION)
        for moment in (report.attempt.start, report.attempt.end):
            _within("the time of a try", moment, 0, 2**36)


def _within(what: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InvalidInput(f"In a campaign, {what} must be from {least:,} to {most:,}.")
