from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.rpc.seal import Seal, as_runs, place_among


@settings(derandomize=True)
@given(st.sets(st.integers(0, 30)))
def test_a_consent_covers_the_indices_of_its_array_and_no_others(indices):
    places = {index: place for place, index in enumerate(sorted(indices))}
    runs = as_runs(indices)
    assert [place_among(runs, it) for it in range(32)] == [places.get(it) for it in range(32)]


def test_a_step_that_has_begun_is_known_to_the_next_agent(tmp_path):
    Seal(tmp_path).note_step("ticket", "n1", "first")
    asked = [("n1", "first"), ("n2", "first"), ("n1", "second")]
    assert [Seal(tmp_path).has_step("ticket", *it) for it in asked] == [True, False, False]
