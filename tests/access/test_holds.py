import pytest

from ccs import Denied


@pytest.mark.parametrize("first", [{"hold": True}, {"not_before": "+1d"}])
def test_what_an_operator_has_held_its_owner_cannot_release(site, first):
    ada, operator = site.as_user(site.ada), site.as_user(site.operator, "submit,operate")
    job = ada.submit(["true"], **first)
    operator.hold(job)
    ada.hold(job)
    ada.alter(job, time="5m")
    with pytest.raises(Denied, match=f"{site.operator} has held"):
        ada.release(job)
    assert f"{site.operator} has held it" in ada.why(job).text
    ada.alter(job, not_before="+1d")
    assert operator.release(job).state == "planned"
    ada.hold(job)
    assert ada.release(job).state == "planned"
