"""What the planning manager publishes, against what the access manager then knows."""

from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.engine.events import Decisions
from ccs.managers.access.ordinary_slots import OrdinarySlots
from ccs.managers.planning.publisher import Publisher
from ccs.model.request import Request
from ccs.model.slot import Size, Slot
from ccs.model.terms import Terms


class Follower(OrdinarySlots):
    is_gone = False
    send = OrdinarySlots.take


def request(id, start, duration, nodes, promise):
    slot = None if start is None else Slot(start, start + duration + 5, ())
    size = Size(nodes, nodes, 0, 0)
    return Request(id, "ada", 0, Terms(), duration, size, slot=slot, promise=promise)


few = st.integers(1, 3)
requests = st.builds(request, few, st.none() | few, few, few, st.sampled_from([None, None, 9]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(requests, max_size=4) | st.sampled_from(["attach", "start over"])))
def test_each_follower_knows_every_ordinary_slot(steps):
    publisher, followers, plan = Publisher(), [], {}
    for step in ["attach", *steps]:
        if step == "attach":
            followers.append(Follower())
            publisher.attach(followers[-1])
        elif step == "start over":
            publisher.start_over()
        else:
            plan |= (moved := {it.id: it for it in step})
            publisher.note(Decisions(moved=moved))
        publisher.flush(plan.values())
        ordinary = [it for it in plan.values() if it.slot and not it.promise]
        for follower in followers:
            assert follower.starts == {it.id: it.slot.start for it in ordinary}
            assert follower.shapes == {
                it.id: (it.duration, it.duration, it.size) for it in ordinary
            }
