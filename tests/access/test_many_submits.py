"""A call with many submits gives nobody more than single submits would."""

import pytest

from ccs import Denied, Receipt, Refused


@pytest.mark.slow
def test_each_submit_is_held_to_its_account_its_budget_and_its_users_rights(site):
    ada = site.as_user(site.ada)
    site.owner.access.set_account("many", add=site.ada, cpu_hours=10)
    job = {"command": ["true"], "hold": True, "nodes": 1, "time": "2h"}  # 4 CPU-hours.
    outcomes = ada.submit_many([job, job | {"priority": 1}, job, job, job | {"account": "other"}])
    site.owner.withdraw(*site.owner.list())
    site.owner.access.delete_account("many")
    assert [type(it) for it in outcomes] == [Receipt, Denied, Receipt, Refused, Denied]
    trail = [(it.user, it.action, it.details) for it in site.owner.access.audit()]
    assert (site.ada, "SubmitMany", "denied") in trail
