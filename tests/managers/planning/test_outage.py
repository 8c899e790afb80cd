from types import SimpleNamespace

import pytest

from ccs.config.home import Home
from ccs.managers.planning import loop
from ccs.managers.planning.inbox import InboxServer
from ccs.model.machine import Island
from ccs.store.database import Database
from ccs.store.deferred_cancels import deferred_cancels


class Enough(BaseException):
    pass


def test_a_store_that_stays_away_is_logged_once_a_minute(tmp_path, monkeypatch, caplog):
    clock = [0]

    def sleep(_):
        clock[0] += 10
        if clock[0] > 130:
            raise Enough

    monkeypatch.setattr(loop, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock[0]))
    (home := Home(tmp_path)).prepare()
    home.save_island(island := Island("lab", (), ()))
    missing = Database.for_reading(home, "planning")
    with pytest.raises(Enough):
        loop.PlanningLoop(
            island,
            missing,
            deferred_cancels(home, island),
            home.address("machine"),
            InboxServer(),
            print,
        ).run()
    assert sum("cannot read" in message for message in caplog.messages) == 3
