import time
from datetime import UTC, datetime

import pytest

from ccs import InvalidInput
from ccs.parsing.times import parse_time

NOW = datetime(2027, 3, 27, 12, 30, tzinfo=UTC)  # A Saturday; clocks go forward that night.


@pytest.fixture(autouse=True)
def in_central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("now", "2027-03-27T12:30Z"),
        ("+20m", "2027-03-27T12:50Z"),
        ("in 1d", "2027-03-28T12:30Z"),
        ("14:00", "2027-03-27T13:00Z"),
        ("13:00", "2027-03-28T11:00Z"),
        ("2:15:30 PM", "2027-03-27T13:15:30Z"),
        ("tomorrow 9am", "2027-03-28T07:00Z"),
        ("Tomorrow at noon", "2027-03-28T10:00Z"),
        ("tomorrow 12am", "2027-03-27T23:00Z"),
        ("mon 8:30", "2027-03-29T06:30Z"),
        ("saturday 9am", "2027-04-03T07:00Z"),
        ("2027-03-01 14:00", "2027-03-01T13:00Z"),
        ("2027-07-01T14:00:00", "2027-07-01T12:00Z"),
        ("2027-07-01", "2027-06-30T22:00Z"),
        ("2027-03-01t14:00:00z", "2027-03-01T14:00Z"),
        ("2027-10-31T02:30:00+01:00", "2027-10-31T01:30Z"),
    ],
)
def test_a_time_is_read_as_it_was_meant(text, meant):
    assert parse_time(text, NOW) == datetime.fromisoformat(meant)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tomorrow 2:30", "02:30 on 2027-03-28 does not exist: a clock change skips it"),
        ("2027-10-31 02:30", r"repeats it. Write .*02:30:00\+02:00 or .*02:30:00\+01:00"),
        ("+20", "ambiguous: write 20s or 20m"),
        *((text, "is not a time") for text in ("", "14", "25:00", "13pm", "soon", "1/2/2027")),
        *((text, "is not a time") for text in ("2027-02-30 10:00", "+99999999999999w")),
    ],
)
def test_a_time_that_is_unclear_is_never_guessed(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_time(text, NOW)
