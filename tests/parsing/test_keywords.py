from datetime import UTC, datetime, timedelta

import pytest

from ccs import InvalidInput
from ccs.model.terms import Dimension, Range, ResourceRequest, Terms
from ccs.parsing.keywords import read_terms
from ccs.parsing.times import local_zone_name, parse_time, parse_zone


def terms(base=None, **options):
    return read_terms(options, base or Terms())[0]


@pytest.mark.parametrize(
    ("options", "demand", "range"),
    [
        ({"nodes": "2-8"}, ResourceRequest(nodes=2), Range(Dimension.NODES, 8)),
        ({"nodes": "4-4"}, ResourceRequest(nodes=4), None),
        ({"tasks": "max"}, ResourceRequest(tasks=1), Range(Dimension.TASKS)),
        ({"cpus": "2-max:2"}, ResourceRequest(cpus_per_task=2), Range(Dimension.CPUS, None, 2)),
        ({"gpus": "2-8:2"}, ResourceRequest(gpus=2), Range(Dimension.GPUS, 8, 2)),
        ({"gpus": "4090:2"}, ResourceRequest(gpus=2, gpu_model="4090"), None),
        (
            {"gpus": "a100:1-8:pow2"},
            ResourceRequest(gpus=1, gpu_model="a100"),
            Range(Dimension.GPUS, 8, powers_of_two=True),
        ),
    ],
)
def test_a_range_begins_at_the_demand(options, demand, range):
    assert terms(**options) == Terms(demand, range=range)


def test_text_and_values_read_the_same():
    assert (
        terms(time="1h..8h", licence=["a:2,b"], signal="usr2")
        == terms(time=(3600, timedelta(hours=8)), licence={"a": 2, "b": 1}, signal=12)
        == Terms(
            ResourceRequest(licences=frozenset({("a", 2), ("b", 1)})),
            3600,
            longest=28800,
            warning_signal=12,
        )
    )
    assert terms(signal="@5m") == Terms(warning=300)


def test_a_change_builds_on_the_terms_and_displaces_what_cannot_stay():
    diffuse = terms(nodes="2-8", work="8h", efficiency=0.9, prefer="largest", name="solve")
    assert terms(diffuse, efficiency="80%").efficiency == 0.8
    fixed, paths = read_terms({"nodes": 4, "time": 60}, diffuse)
    assert fixed == Terms(ResourceRequest(nodes=4), 60, name="solve")
    assert {"range", "work", "efficiency", "prefer"} < set(paths)


def test_a_time_is_read_on_the_clocks_of_a_zone():
    monday_night = datetime(2027, 3, 1, 23, 30, tzinfo=UTC)  # In Berlin it is Tuesday.
    berlin = parse_zone("Europe/Berlin")
    assert parse_time("tomorrow 10:00", monday_night, berlin).isoformat() == (
        "2027-03-03T10:00:00+01:00"
    )
    with pytest.raises(InvalidInput, match="a clock change repeats it"):
        parse_time("2027-10-31 02:30", zone=berlin)


def test_the_local_zone_is_known_by_name_or_asked_for(monkeypatch):
    monkeypatch.setenv("TZ", ":Asia/Tokyo")
    assert local_zone_name() == "Asia/Tokyo"
    monkeypatch.setenv("TZ", "JST-9")
    with pytest.raises(InvalidInput, match="--zone"):
        local_zone_name()
