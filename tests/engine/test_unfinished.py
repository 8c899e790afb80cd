import pytest

from ccs.model.errors import Refused
from ccs.planner import admission
from tests.engine.rig import Rig, whole_nodes


def test_a_user_has_a_bounded_number_of_unfinished_requests(monkeypatch):
    monkeypatch.setattr(admission, "MAX_UNFINISHED", 3)
    island = Rig(whole_nodes())
    running = island.submit(nodes=4, time=60, user="eve")
    island.submit(time=60, user="eve")
    island.submit(time=60, user="eve", hold=True)
    with pytest.raises(Refused, match="3 unfinished requests, and this would make 4"):
        island.submit(time=60, user="eve")
    island.submit(time=60, user="ada")
    island.finish(running, at=10)
    island.submit(time=60, user="eve")
