"""Changes of the plan that are tried and taken back."""

from ccs.engine.events import Cancel, Submit
from ccs.model.errors import DoesNotFit
from ccs.model.terms import Array, Terms
from ccs.planner.transaction import Transaction
from tests.engine.rig import with_options


def test_an_outer_transaction_takes_back_what_an_inner_one_has_committed(island):
    id = island.reserve(nodes=4, time=5, at=10).id
    plan = island.engine.plan
    request, slot = plan.requests[id], plan.booked[id].slot
    with Transaction(plan):
        with Transaction(plan) as inner:
            plan.remove(request)
            inner.commit()
        assert id not in plan.booked
    assert plan.booked[id].slot == slot
    island.complete()


def test_a_refused_array_is_not_stored_even_if_an_element_has_ended(island):
    island.submit(nodes=4, time=100)
    submit = Submit("u1", with_options(Terms(), nodes=1, time=5, at=10), Array((0, 1)))
    decisions = island.cycle(submit, Cancel(island.engine.next_id + 1))
    assert isinstance(decisions.answers[0], DoesNotFit)
    assert (decisions.changed, decisions.notes) == ({}, [])
