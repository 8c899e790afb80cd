"""The graph of steps: which tasks follow from a result, and what a gathering step waits for.

A gathering step has a *gate* for each key. Every unfinished task above it, however far, holds
that gate shut, and the last to finish opens it. So one key never waits for another. A task whose
key is not known yet holds all the step's gates.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from ccs.client.campaigns.placeholders import Template
from ccs.rpc.v1 import campaign_pb2 as pb

_SET_ON_THE_WAY = ("file", "key")
_MAX_KEY_NAME = 100


class Gate(NamedTuple):
    step: int
    key: bytes | None
    """None stands for all the step's keys."""


class StepGraph:
    def __init__(self, definition: pb.Definition, user: str) -> None:
        self.definition = definition
        self.steps = list(definition.steps)
        self.above: list[set[int]] = []
        self.followers: list[list[int]] = [[] for _ in self.steps]
        for place, step in enumerate(self.steps):
            self.above.append(set(step.after).union(*(self.above[each] for each in step.after)))
            for parent in step.after:
                self.followers[parent].append(place)
        self.gatherers = [at for at, step in enumerate(self.steps) if step.HasField("gather_by")]
        self._gatherers_below = [
            [each for each in self.gatherers if place in self.above[each]]
            for place in range(len(self.steps))
        ]
        self._hands_on_files = ["outdir" in Template(step.command).names for step in self.steps]
        self._recipes = [_recipe(definition, step, user) for step in self.steps]

    def held_by(self, step: int, values: Mapping[str, bytes]) -> list[Gate]:
        return [Gate(each, self._key(each, values)) for each in self._gatherers_below[step]]

    def held_by_gate(self, gate: Gate) -> list[Gate]:
        """Return the gates that a shut gate holds on behalf of the task that it will make."""
        assert gate.key is not None
        return self.held_by(gate.step, {self.steps[gate.step].gather_by: gate.key})

    def successors(self, task: pb.TaskSpec, outputs: Sequence[pb.Output]) -> Iterator[pb.TaskSpec]:
        """Yield the tasks that follow a result. For a gathering step, yield `gathered`'s parts."""
        for place in self.followers[task.step]:
            for output in outputs:
                if bool(output.name) != self._hands_on_files[task.step]:
                    continue
                name, values = task.name, dict(task.values)
                if output.name:
                    name, values["file"] = name + b"/" + output.name, output.name
                if not self.steps[place].HasField("split"):
                    yield pb.TaskSpec(step=place, name=name, values=values, inputs=[output.file])
                    continue
                for number, piece in enumerate(output.pieces[place].pieces, 1):
                    piece.url, part = output.file.url, b"%s.%04d" % (name, number)
                    yield pb.TaskSpec(step=place, name=part, values=values, inputs=[piece])

    def gate_of(self, part: pb.TaskSpec) -> Gate:
        by = self.steps[part.step].gather_by
        return Gate(part.step, part.values.get(by, b"") if by else b"")

    def gathered(self, gate: Gate, parts: Iterator[pb.TaskSpec]) -> pb.TaskSpec:
        """Merge a gate's parts into one task, which keeps the values on which all parts agree."""
        assert gate.key is not None
        task = next(parts)
        for part in parts:
            task.inputs.extend(part.inputs)
            for name in list(task.values):
                if part.values.get(name) != task.values[name]:
                    del task.values[name]
        task.name = b"all"
        if self.steps[gate.step].gather_by:
            task.name, task.values["key"] = _file_name(gate.key), gate.key
        return task

    def fingerprint(self, task: pb.TaskSpec) -> bytes:
        """Return a hash that is equal for tasks that do the same work and store it in one place."""
        parts = (task.name, sorted(task.values.items()), [each.sha256 for each in task.inputs])
        return hashlib.sha256(self._recipes[task.step] + repr(parts).encode()).digest()[:16]

    def _key(self, gatherer: int, values: Mapping[str, bytes]) -> bytes | None:
        by = self.steps[gatherer].gather_by
        if not by:
            return b""
        return None if by in _SET_ON_THE_WAY else values.get(by)


def _recipe(definition: pb.Definition, step: pb.Step, user: str) -> bytes:
    """Hash everything that decides a step's results, which excludes resources and retries."""
    essence = pb.Step(
        command=step.command,
        fetch=step.fetch,
        programs=step.programs,
        folder=step.folder,
        suffix=step.suffix,
        literals=step.literals,
    )
    where = (user, definition.pilots.command.directory, list(definition.stores))
    return hashlib.sha256(repr(where).encode() + essence.SerializeToString()).digest()


def _file_name(key: bytes) -> bytes:
    """Return a safe file name that is different for each key, whatever bytes the key holds."""
    name = quote_from_bytes(key, safe="").encode()
    if not name or name.startswith(b"."):
        name = b"%2E" + name[1:] if name else b"%"
    if len(name) > _MAX_KEY_NAME:
        name = name[:_MAX_KEY_NAME] + b"-" + hashlib.sha256(key).hexdigest()[:16].encode()
    return name
