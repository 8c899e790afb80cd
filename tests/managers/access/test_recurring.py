from datetime import datetime

import pytest

from ccs.managers.access.recurring import starts_of
from ccs.model.errors import InvalidInput
from ccs.model.time import stamp
from ccs.rpc.v1.request_pb2 import Series


def starts(first, every_days=7, count=3, zone="Europe/Berlin"):
    series = Series(every_days=every_days, count=count, zone=zone)
    found = starts_of(series, int(datetime.fromisoformat(first).timestamp()))
    return [stamp(start)[5:16] for start in found]


@pytest.mark.parametrize(
    ("first", "every_days", "in_utc"),
    [
        ("2027-03-23T14:00+01:00", 7, ["03-23T13:00", "03-30T12:00", "04-06T12:00"]),
        ("2027-03-27T02:30+01:00", 1, ["03-27T01:30", "03-28T01:30", "03-29T00:30"]),
        ("2027-10-30T02:30+02:00", 1, ["10-30T00:30", "10-31T00:30", "11-01T01:30"]),
    ],
    ids=["across a change", "skipped, so at 03:30", "repeated, so the first"],
)
def test_a_series_keeps_its_local_time(first, every_days, in_utc):
    assert starts(first, every_days) == in_utc


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"zone": "Europe"}, "no time zone 'Europe'"),
        ({"zone": ""}, "such as Europe/Berlin"),
        ({"every_days": 0}, "every 1 or more days"),
        ({"count": 1001}, "1,000 times"),
        ({"every_days": 2**30}, "Make it shorter"),
    ],
)
def test_a_series_that_makes_no_sense_is_refused(wrong, cause):
    with pytest.raises(InvalidInput, match=cause):
        starts("2027-03-23T14:00Z", **wrong)
