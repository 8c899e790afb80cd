"""The engine's rig, with every cycle committed to a real store."""

from ccs.model.machine import Node
from ccs.store.database import Database
from ccs.store.writer import Submission, Writer
from tests.engine.rig import Rig, island_of


class StoredRig(Rig):
    def __init__(self, home, cpus=4):
        self.writable = Database.for_writing(home, "planning")
        self.readable = Database.for_reading(home, "planning")
        self.writer = Writer(self.writable)
        super().__init__(island_of([Node("n1", "main", cpus, 100 * cpus)]))

    def _commit(self, decisions):
        first = self.writer.next_id()
        new = [id for id in decisions.answers if isinstance(id, int) and id >= first]
        submitted = [Submission(id, "u1", None, b"\0\xffcommand") for id in new]
        self.writer.commit(decisions, submitted, self.engine.next_id, self.now)
        return super()._commit(decisions)
