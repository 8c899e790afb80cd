"""Watches the plan, the store, the nodes and the users, and shows each rule what it needs."""

from collections import namedtuple
from dataclasses import dataclass

from ccs.model.history import EventKind, Note
from ccs.model.machine import NodeState
from ccs.planner.invariants import check
from ccs.store.rows import unfinished_request_from_row
from ccs.store.tables import requests
from tests.storm.rules import RULES

_Row = namedtuple("_Row", requests.c.keys())
_REQUESTS = f"SELECT {', '.join(f'[{name}]' for name in _Row._fields)} FROM requests"
_NOTES = "SELECT sequence, request_id, at, what, state, text FROM events WHERE sequence > ?"
_NODES = "SELECT name, down, deployed, drained, unwell FROM nodes ORDER BY name"


@dataclass
class Commit:
    """As read back from the store."""

    now: int
    events: list
    before: dict
    """All requests."""
    after: dict
    """Those that have changed."""
    notes: list
    nodes_out: set
    """Those that were in service before."""

    def ids_of(self, *happenings):
        return {note.request_id for note in self.notes if note.what in happenings}


class Checker:
    def __init__(self, world):
        self._world = world
        self.disk = None
        self.engine = None
        self.requests, self.nodes = {}, {}
        """As the store has them."""
        self.running = []
        """The shepherds whose processes are there, whatever the island believes."""
        self.launched = set()
        """The attempts whose command has begun."""
        self._rules = [rule(self) for rule in RULES]
        self._rows, self._sequence, self._events = {}, 0, []

    @property
    def unfinished(self):
        return [request for request in self.requests.values() if not request.state.is_final]

    def on_plan(self, engine, twin, events):
        if engine is not self.engine:  # What the last one had not committed has not happened.
            self.engine, self._events = engine, []
        self._events += events
        self._show("on_plan", engine, twin)
        if not engine.tail:
            check(engine.plan, engine.now)

    def on_proposal(self, bookings, twins):
        self._show("on_proposal", bookings, twins)

    def on_commit(self):
        before, events, self._events = self.requests, self._events, []
        after = self._changed_requests()
        self.requests = before | after
        commit = Commit(self.engine.now, events, before, after, self._notes(), self._nodes_out())
        self._show("on_commit", commit)

    def on_launch(self, shepherd):
        self._show("on_launch", shepherd)
        self.running.append(shepherd)
        if shepherd.has_command:
            self.launched.add(shepherd.attempt)

    def on_gone(self, shepherd):
        if shepherd in self.running:
            self.running.remove(shepherd)
            self._show("on_gone", shepherd)

    def on_answer(self, key, reply):
        self._show("on_answer", key, reply)

    def _show(self, occasion, *facts):
        for number, rule in enumerate(self._rules, 1):
            if look := getattr(rule, occasion, None):
                try:
                    look(*facts)
                except AssertionError as error:
                    self._world.fail(f"Rule {number}: {error}.")

    def _changed_requests(self):
        old, self._rows = self._rows, {row[0]: row for row in self.disk.read(_REQUESTS)}
        changed = (_Row._make(row) for id, row in self._rows.items() if row != old.get(id))
        return {row.id: unfinished_request_from_row(row) for row in changed}

    def _notes(self):
        notes = []
        for sequence, id, at, what, state, text in self.disk.read(_NOTES, self._sequence):
            notes.append(Note(id, at, EventKind(what), state, text))
            self._sequence = sequence
            self._world.tell("store", f"{id}: {text}")
            self._world.seen[f"history: {what}"] += 1
        return notes

    def _nodes_out(self):
        before = self.nodes
        self.nodes = {name: NodeState(*state) for name, *state in self.disk.read(_NODES)}
        out = set()
        for name, node in self.nodes.items():
            if name not in before or node.out != before[name].out:
                self._world.tell("store", f"{name} is {f'out: {node.out}' if node.out else 'up'}.")
                out |= {name} if node.out else set()
        return out
