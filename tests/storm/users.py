"""What users and operators ask for. They look at the store, and call through the access manager."""

import asyncio
import time
from contextlib import suppress

from ccs.model.errors import CcsError, Unreachable
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.terms import INSTANTS, Dimension, Kind, Prefer, Range, Terms
from ccs.model.time import stamp
from ccs.rpc.convert import terms_to_proto
from ccs.rpc.internal.planning_pb2 import UserCall
from tests.engine.rig import DEMAND_FIELDS, with_options
from tests.storm.sites import NAMES

_RESERVE = {"kind": Kind.RESERVATION, "users": ["ada", "bob"]}
_ONE_NODE = {"nodes": 1, "tasks": None, "on": [], "gpus": None}
_SHAPES = [
    *({"nodes": nodes} for nodes in (1, 1, 2, 2, 3)),
    *({"tasks": tasks} for tasks in (1, 3)),
    *({"on": names} for names in (["n2"], ["n3", "n4"])),
    {"gpus": 1},
]

# Each kind of request, given `soon`, a small number `n`, and a way to name another request.
REQUESTS = {
    "plain": lambda it: {},
    "open-ended": lambda it: {"time": None},
    "held": lambda it: {"hold": True},
    "guaranteed": lambda it: {"guarantee": True},
    "fixed": lambda it: {"at": it.soon},
    "not before": lambda it: {"not_before": it.soon},
    "requeue": lambda it: {"requeue": 1 + it.n % 2},
    "licence": lambda it: {"licences": [("matlab", 1)]},
    "part of a GPU": lambda it: {
        **_ONE_NODE,
        "gpus": 1,
        "gpu_fraction": 0.25 * (1 + it.n % 3),
        "background": it.n % 4 == 0,
    },
    "array": lambda it: {"array": {"indices": [1, 2, 3], "at_once": it.n % 3 or None}},
    "after": lambda it: {"after": [it.other()]},
    "after any": lambda it: {"after_any": [it.other()], "guarantee": it.n % 2 == 0},
    "reservation": lambda it: {"time": 20, "lend": it.n % 2 == 0, **_RESERVE},
    "fixed reservation": lambda it: {"time": 20, "at": it.soon, **_RESERVE},
    "idle reservation": lambda it: {"time": 20, "release_idle": it.n, **_RESERVE},
    "inside": lambda it: {**_ONE_NODE, "nodes": None, "time": it.n, "inside": it.reservation()},
    "diffuse": lambda it: {**_ONE_NODE, "range": Range(Dimension.NODES), "time": None, "work": 20},
    "diffuse in time": lambda it: {"longest": 15, "prefer": Prefer.LARGEST},
    "extending": lambda it: {"extend": 4, "extensions": 2},
    "restartable": lambda it: {"time": 20, "restartable": True, "min_slice": 3},
    "background": lambda it: {"background": True},
    "preemptible": lambda it: {"qos": "low", "warning": it.n % 3 or None},
    "high class": lambda it: {"qos": "high"},
    "quota": lambda it: {"account": "lab", "time": 6 + it.n},
    "deadline": lambda it: {"deadline": it.soon + 30},
    "spare node": lambda it: {**_ONE_NODE, "deadline": it.soon + 30, "spare_nodes": 1},
    "tentative": lambda it: {"tentative": 2 * it.n, **(_RESERVE if it.n % 2 else {})},
    "deploy": lambda it: {"deploy": "kept" if it.n % 2 else "restored"},
    "forced maintenance": lambda it: (
        {**_ONE_NODE, "on": [it.node], "at": it.soon, "maintenance": True, "force": True} | _RESERVE
    ),
    "impossible": lambda it: [{**_ONE_NODE, "nodes": 5}, {"memory_mib": 9}, {"time": 61}][it.n % 3],
}

# Each other call: the requests that it is for, and its fields, given one of those.
CHANGES = {
    "cancel": (lambda r: True, lambda it, r: {}),
    "hold": (lambda r: r.started is None, lambda it, r: {}),
    "release": (lambda r: r.state is State.HELD, lambda it, r: {}),
    "confirm": (lambda r: r.lapses, lambda it, r: {}),
    "alter": (lambda r: r.started is None, lambda it, r: it.alteration()),
    "extend": (lambda r: True, lambda it, r: {"duration": {"seconds": r.duration + it.n}}),
    "resize": (lambda r: r.started, lambda it, r: it.resizing(r)),
    "requeue": (lambda r: r.started, lambda it, r: {"attempt": r.attempt}),
    "expedite": (lambda r: r.started is None, lambda it, r: {"accepted_losses": it.everybody()}),
    "signal": (lambda r: r.started, lambda it, r: {"signal": 10}),
    "explain": (lambda r: True, lambda it, r: {}),
}


class Users:
    def __init__(self, world, parties, checker):
        self._world, self._random = world, world.random
        self._parties, self._checker = parties, checker
        # Few kinds at a time meet each other more often than all would.
        self._kinds = ["plain", *self._random.sample(list(REQUESTS), self._random.randint(2, 6))]
        if "inside" in self._kinds:
            self._kinds += ["reservation", "inside"]
        self._changes = self._random.sample(list(CHANGES), self._random.randint(2, 6))
        self._changes += ["confirm"] * ("tentative" in self._kinds)
        self._submits = 0
        self.unanswered = {}
        """Submits by their keys. They are repeated until there is an answer."""
        parties.on_access_start = self._repeat_all

    def submit(self):
        random = self._random
        kind, self._submits = random.choice(self._kinds), self._submits + 1
        key = f"{kind} #{self._submits}"
        options = {"time": random.randint(1, 12)} | random.choice(_SHAPES)
        options |= REQUESTS[kind](_Chance(random, self._checker.unfinished))
        fields = {name: options.pop(name) for name in ("array", "hold", "force") if name in options}
        user = random.choice(["ada", "bob"])
        terms = with_options(Terms(name=key, account=user), **options)
        submit = {"terms": terms_to_proto(terms), "idempotency_key": key, **fields}
        self.unanswered[key] = call = UserCall(user=user, submit=submit)
        self._world.tell(call.user, f"submits {key}: {_shown(options | fields)}")
        for _ in range(1 + self._world.mishap(0.1)):  # An impatient one does it twice.
            self._through_access(self._submit, call)

    def change(self, *names):
        requests = self._checker.unfinished
        possible = [name for name in names or self._changes if any(map(CHANGES[name][0], requests))]
        if possible:
            suits, fields = CHANGES[name := self._random.choice(possible)]
            request = self._random.choice([*filter(suits, requests)])
            id = self._random.choice([request.id, request.array_id or request.id])
            chance = _Chance(self._random, requests)
            self.call(request.user, name, target={"id": id}, **fields(chance, request))

    def change_accounts(self):
        if self._parties.access.process.is_alive:
            self._world.tell("root", self._parties.accounts.change(self._random))
            self.call("root", "accounts_changed")

    def tidy_up(self):
        """What the island rightly waits for someone to do."""
        if self._parties.access.process.is_alive and self._parties.accounts.lift_limits():
            self.call("root", "accounts_changed")
        for request in self._checker.unfinished:
            if request.state is State.HELD:
                name = self._random.choice(["release", "cancel"])
                self.call(request.user, name, target={"id": request.id})
        if drained := [name for name, node in self._checker.nodes.items() if node.drained]:
            self.call("root", "resume", names=drained)

    def call(self, user, name, **fields):
        call = UserCall(user=user, **{name: fields})
        text = " ".join(str(getattr(call, name)).split())
        self._world.tell(user, f"calls {name}: {text}")
        self._through_access(self._call, call, name)

    def _through_access(self, act, *arguments):
        if self._parties.access.process.is_alive:
            self._parties.access.process.create_task(act(*arguments))

    def _repeat_all(self):
        for call in self.unanswered.values():
            self._through_access(self._submit, call)

    async def _call(self, call, name):
        try:
            await self._parties.link.call(call)
            self._world.seen[f"change: {name}"] += 1
        except CcsError as error:
            self._world.tell(call.user, f"cannot {name}: {error}")

    async def _submit(self, call):
        key = call.submit.idempotency_key
        while key in self.unanswered:
            with suppress(Unreachable):
                [reply] = await self._parties.link.call_together([call.__deepcopy__()])
                if not _may_pass(reply):
                    self.unanswered.pop(key, None)
                    self._hear(call, reply)
                    return
            await asyncio.sleep(1)

    def _hear(self, call, reply):
        key = call.submit.idempotency_key
        if reply.HasField("error"):
            self._world.tell(call.user, f"is refused {key}: {reply.error.message}")
        else:
            self._world.tell(call.user, f"has {reply.id} for {key}{', again' * reply.repeated}")
            self._world.seen[f"request: {'repeated' if reply.repeated else kind_of(key)}"] += 1
        self._checker.on_answer(key, reply)


def kind_of(key):
    return key.partition(" #")[0]


class _Chance:
    def __init__(self, random, requests):
        self._random, self._requests = random, requests
        self.n = random.randint(1, 8)
        self.soon = int(time.time()) + random.randint(0, 15)
        self.node = random.choice(NAMES)

    def other(self):
        return self._random.choice([r.array_id or r.id for r in self._requests] or [1])

    def everybody(self):
        return [*{id for r in self._requests for id in (r.id, r.array_id or r.id)}]

    def reservation(self):
        return self._random.choice([r.id for r in self._requests if r.is_reservation] or [1])

    def alteration(self):
        changes = {"duration": self.n, "nodes": 1 + self.n % 2, "at": self.soon, "guarantee": True}
        changes["qos"] = "low" if self.n % 2 else "high"
        name = self._random.choice(list(changes))
        path = f"demand.{name}" if name in DEMAND_FIELDS else name
        terms = terms_to_proto(with_options(Terms(), **{name: changes[name]}))
        return {"terms": terms, "update_mask": {"paths": [path]}}

    def resizing(self, request):
        nodes = nodes_of(request.placement)
        swap = {"nodes": len(nodes), "drop": nodes[-1:]}
        return swap if self.n > 6 else {"nodes": 1 + self.n % 3}


def _may_pass(reply):
    """Whether the error is the island's trouble, and not its answer."""
    error = reply.error
    return reply.HasField("error") and error.kind in (error.KIND_FAILED, error.KIND_UNREACHABLE)


def _shown(options):
    def shown(name, value):
        return stamp(value) if name in INSTANTS else getattr(value, "dimension", value)

    return ", ".join(f"{name} {shown(name, value)}" for name, value in options.items() if value)
