import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts, fold_hosts
from ccs.model.notation import format_duration, format_size, parse_duration, parse_size
from ccs.model.output import output_path

NAMES = ["a", "b7x", "b8x", *(f"a{n:0{width}}" for n in range(7, 13) for width in (1, 2, 3))]
seeded = settings(derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("45s", 45),
        ("90m", 5400),
        ("1h30m", 5400),
        (" 1.5 Hours ", 5400),
        ("2d", 172800),
        ("1:30:00", 5400),
        ("2-00:00:00", 172800),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "way_out"),
    [
        ("90", "90s or 90m"),
        ("1:30", "1h30m or 1m30s"),
        ("", "not a"),
        ("-5m", "not a"),
        ("1h30", "not a"),
    ],
)
def test_a_doubtful_duration_is_not_guessed(text, way_out):
    with pytest.raises(InvalidInput, match=way_out):
        parse_duration(text)


@pytest.mark.parametrize("text", ["8G", "8gb", "8GiB", "8192 m"])
def test_sizes(text):
    assert parse_size(text) == 8192


@seeded
@given(st.integers(1, 10**9))
def test_what_is_shown_can_be_asked_for(number):
    assert parse_duration(format_duration(number)) == number
    assert 0.9 * number <= parse_size(format_size(number)) <= number


def test_host_ranges_keep_their_order_and_their_zeros():
    assert expand_hosts("n[09-10,3], r[1-2]x[1-2] head") == [
        *("n09", "n10", "n3"),
        *("r1x1", "r1x2", "r2x1", "r2x2"),
        "head",
    ]


@pytest.mark.parametrize("text", ["n[4-1]", "n[1-", "n[]", "", "a/b", "n[1-999999][1-999999]"])
def test_a_bad_host_range_is_refused(text):
    with pytest.raises(InvalidInput):
        expand_hosts(text)


@seeded
@given(st.sets(st.sampled_from(NAMES), min_size=1))
def test_folded_hosts_expand_to_the_same(names):
    assert sorted(expand_hosts(fold_hosts(sorted(names)))) == sorted(names)


def test_the_output_pattern():
    assert output_path(b"/w", b"", 9, None, None) == b"/w/ccs-9.out"
    assert output_path(b"/w", b"/o/%A_%a-%j-%%j-%x", 9, 7, 42) == b"/o/7_42-9-%j-%x"
