"""Slurm's options for the order of a step's tasks, and for the CPUs and GPUs of each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ccs.model.binding import Binding, Order, Unit
from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted
from ccs.parsing.slurm.getopt import Given, items, read
from ccs.parsing.slurm.notation import parse_number

_UNITS = {
    **dict.fromkeys(("thread", "threads", "rank"), Unit.THREAD),
    **dict.fromkeys(("core", "cores"), Unit.CORE),
    **dict.fromkeys(("socket", "sockets", "ldom", "ldoms"), Unit.DOMAIN),
    **dict.fromkeys(("no", "none", "board", "boards"), Unit.NODE),
}
_ORDERS = {"cyclic": Order.CYCLIC, "fcyclic": Order.INTERLEAVED}
_DISTRIBUTION = re.compile(
    r"(?:(\*|block|cyclic|plane=([1-9]\d{0,8}))"
    r"(?::(\*|block|f?cyclic)(?::(?:\*|block|f?cyclic))?)?)?"
    r"(?:,?(?:no)?pack)?"
)
_LOUDNESS = ("v", "verbose", "q", "quiet")
_MOST_REPEATS, _MOST_DIGITS = 1024, 2048


class TaskRules(NamedTuple):
    binding: Binding
    run: int
    """How many ranks in a row go to one node, before the next has its turn. 0 means all."""
    cpus: Sequence[Sequence[int]]
    """The host's CPUs for a node's first task, its second, and so on. The list repeats."""
    gpus: Sequence[Sequence[int]]
    """The same for places among the step's GPUs."""
    tasks_per_gpu: int
    gpus_per_task: int

    @property
    def one_thread_per_core(self) -> bool:
        return self.binding.one_thread_per_core

    def gpus_of(self, task: int, of_step: Sequence[int]) -> Sequence[int]:
        """Return the GPUs of a node's `task`th task, or nothing if it has all of the step's."""
        if not of_step:
            return ()
        places: Sequence[int] = ()
        if self.gpus:
            places = self.gpus[task % len(self.gpus)]
            if max(places) >= len(of_step):
                raise InvalidInput(
                    f"--gpu-bind names GPU {max(places)}, and the step has {len(of_step)} there."
                )
        elif self.tasks_per_gpu:
            places = [task // self.tasks_per_gpu]
        elif self.gpus_per_task:
            count = min(self.gpus_per_task, len(of_step))
            places = range(task * count, (task + 1) * count)
        return [of_step[place % len(of_step)] for place in places]


def binding_of(given: Given, gpus_per_task: int = 0) -> TaskRules:
    unit, cpus = read(given, "cpu-bind", _cpu_bind) or (Unit.EVEN_PART, [])
    if "pty" in given and "cpu-bind" not in given:  # What a shell starts should have all CPUs.
        unit = Unit.NODE
    run, order = read(given, "distribution", _distribution) or (0, Order.BLOCK)
    per_core, threads, per_socket, per_gpu = (
        read(given, name, parse_number) or 0
        for name in ("ntasks-per-core", "threads-per-core", "ntasks-per-socket", "ntasks-per-gpu")
    )
    hint = read(given, "hint", _hint)
    kind, number, gpus = read(given, "gpu-bind", _gpu_bind) or ("", 0, [])
    if kind:
        per_gpu, gpus_per_task = number * (kind == "single"), number * (kind == "per_task")
    binding = Binding(
        unit=unit,
        order=order,
        one_thread_per_core=1 in (per_core, threads) or hint not in (None, "multithread"),
        most_tasks_per_domain=1 if hint == "memory_bound" else per_socket,
        closest_gpus=kind == "closest",
    )
    return TaskRules(binding, run, cpus, gpus, per_gpu, gpus_per_task)


def _hint(text: str) -> str:
    known = ("multithread", "nomultithread", "compute_bound", "memory_bound")
    if not (hints := items(text.lower())) or not set(hints) <= set(known):
        raise InvalidInput(f"{quoted(text)} is none of {', '.join(known)}.")
    return hints[-1]


def _distribution(text: str) -> tuple[int, Order]:
    if not (match := _DISTRIBUTION.fullmatch(text.lower())):
        raise InvalidInput(
            f"{quoted(text)} cannot be honoured: use block, cyclic or plane=N, "
            "and after a colon block, cyclic or fcyclic."
        )
    return int(match[2] or match[1] == "cyclic"), _ORDERS.get(match[3], Order.BLOCK)


def _cpu_bind(text: str) -> tuple[Unit, list[list[int]]]:
    kind, values = _kind_and_values(text)
    if kind in ("map_cpu", "mask_cpu"):
        return Unit.EVEN_PART, _sets(values, is_mask=kind == "mask_cpu")
    if kind and (kind not in _UNITS or values):
        raise InvalidInput(
            f"{quoted(text)} cannot be honoured: "
            "use threads, cores, sockets, ldoms, rank, map_cpu:LIST, mask_cpu:LIST or none."
        )
    return _UNITS.get(kind, Unit.EVEN_PART), []


def _gpu_bind(text: str) -> tuple[str, int, list[list[int]]]:
    kind, values = _kind_and_values(text)
    if kind in ("map_gpu", "mask_gpu"):
        return kind, 0, _sets(values, is_mask=kind == "mask_gpu")
    if kind in ("single", "per_task") and len(values) == 1:
        return kind, parse_number(values[0]), []
    if kind not in ("", "closest", "none") or values:
        raise InvalidInput(
            f"{quoted(text)} cannot be honoured: "
            "use closest, single:N, per_task:N, map_gpu:LIST, mask_gpu:LIST or none."
        )
    return kind, 0, []


def _kind_and_values(text: str) -> tuple[str, list[str]]:
    words = [it for it in re.split("[,:=]", text.lower()) if it and it not in _LOUDNESS]
    return "".join(words[:1]), words[1:]


def _sets(values: Sequence[str], is_mask: bool) -> list[list[int]]:
    """Read a map such as `0,4*2`, or masks such as `0x3,0xc`."""
    sets = []
    for each in values or [""]:
        match = re.fullmatch(rf"((?:0x)?[0-9a-f]{{1,{_MOST_DIGITS}}})(?:\*(\d{{1,4}}))?", each)
        base = 16 if is_mask or each.startswith("0x") else 10
        if not match or not (base == 16 or match[1].isdecimal()):
            raise InvalidInput(f"{quoted(each)} is not a {'mask' if is_mask else 'number'}.")
        number, times = int(match[1], base), int(match[2] or 1)
        bits = [bit for bit in range(number.bit_length()) if number >> bit & 1]
        if not (bits if is_mask else number < 2**16) or not 0 < times <= _MOST_REPEATS:
            raise InvalidInput(f"{quoted(each)} selects nothing that a node can have.")
        sets += [bits if is_mask else [number]] * times
    return sets
