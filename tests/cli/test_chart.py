from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from ccs import Bar, BarPart, Firmness, Kind, Node, Plan
from ccs.cli.views.plan_chart import draw

NOW = datetime(2027, 3, 1, 14, 0).astimezone()


def names(first, last):
    return tuple(f"n{number}" for number in range(first, last + 1))


def bar(id, name, firmness, minutes, nodes, cpus=2, kind=Kind.JOB, inside=None):
    start, end = (NOW + timedelta(minutes=minute) for minute in minutes)
    parts = (BarPart(nodes, cpus, 1, 0),)
    return Bar(id, name, "u1", kind, Firmness(firmness), start, end, parts, inside)


def chart(bars, count, cpus=2, width=71, minutes=None, plain=False):
    plan = Plan(NOW, tuple(bars), 0, max((bar.end for bar in bars), default=None))
    nodes = [Node(name, "main", cpus, 1024) for name in names(1, count)]
    until = minutes and NOW + timedelta(minutes=minutes)
    return [line.plain for line in draw(plan, nodes, width, 24, until, plain=plain)]


BUSY = [
    bar(1, "train", "running", (-5, 30), names(1, 2)),
    bar(2, "wide", "guaranteed", (30, 50), names(1, 3)),
    bar(5, "sweep", "ordinary", (50, 80), names(3, 3)),
    bar(3, "demo", "fixed", (60, 110), names(1, 2), kind=Kind.RESERVATION),
    bar(4, "talk", "guaranteed", (60, 80), names(1, 1), inside=3),
    bar(6, "backup", "fixed", (90, 150), names(3, 3)),
]


def test_every_kind_of_slot_has_its_own_look_without_colour():
    assert chart(BUSY, 3, minutes=120)[:6] == [
        "         now             14:30          15:00          15:30",
        "         ┌───────────────┬──────────────┬──────────────┬──────────────",
        "n1       │1 train████████2 wide▒▒▒▒·····4 talk▒▒▒▒3 demo▚▚▚▚▚▚▚▚▚·····",
        "n2       │1██████████████2▒▒▒▒▒▒▒▒▒·····3▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚▚·····",
        "n3       │···············2▒▒▒▒▒▒▒▒▒5 sweep░░░░░░░░·····6 backup▓▓▓▓▓▓▓▸",
        "CPU use  └▆▆▆▆▆▆▆▆▆▆▆▆▆▆▆██████████▃▃▃▃▃██████████▆▆▆▆▆██████████▃▃▃▃▃",
    ]


def test_the_rarer_slots_have_looks_too_and_only_then_a_legend():
    deployed = bar(3, "", "guaranteed", (20, 40), ("n1",))
    bars = [
        bar(1, "", "background", (-5, 60), ("n2",)),
        bar(2, "", "tentative", (20, 40), ("n2",), kind=Kind.RESERVATION),
        replace(deployed, lead=timedelta(minutes=10), trail=timedelta(minutes=6)),
        bar(4, "", "maintenance", (50, 60), names(1, 2), kind=Kind.RESERVATION),
    ]
    lines = chart(bars, 2, width=41, minutes=60)
    assert lines[2:4] == [
        "n1       │·····»»»»»3▒▒▒▒▒▒▒▒▒«««··4!!!!",
        "n2       │1~~~~~~~~~2?????????·····4!!!!",
    ]
    assert "»» deploying" in " ".join(lines)
    assert "deploying" not in " ".join(chart(BUSY, 3))


def test_a_shared_node_has_lanes_of_cpus():
    bars = [
        bar(1, "", "running", (0, 20), ("n1",), cpus=16),
        bar(2, "", "running", (0, 10), ("n1",), cpus=32),
        bar(3, "", "ordinary", (10, 20), ("n1",), cpus=48),
    ]
    assert chart(bars, 1, cpus=64, width=31, minutes=20)[2:6] == [
        "n1       │1███████████████████",
        "64 CPUs  │2█████████3░░░░░░░░░",
        "         │2█████████3░░░░░░░░░",
        "         │··········3░░░░░░░░░",
    ]


@pytest.mark.parametrize("width", [40, 80, 200])
def test_a_thousand_nodes_fit_the_terminal(width):
    bars = [bar(id, "small", "running", (0, 10 + id % 7), names(id, id)) for id in range(1, 701)]
    lines = chart([*bars, bar(701, "all", "guaranteed", (20, 40), names(1, 1000))], 1000, 2, width)
    assert len(lines) < 24
    assert max(map(len, lines)) <= width
    assert lines[2].startswith("n[1-70]")
    assert "701" in lines[2]


def test_a_far_reservation_does_not_squeeze_the_present():
    lines = chart([*BUSY, bar(9, "far", "fixed", (9000, 9060), names(1, 3))], 3)
    assert "1 train" in lines[2]
    assert "Not drawn: 1 more" in "\n".join(lines)


def test_a_name_cannot_steer_the_terminal_and_the_chart_has_a_plain_form():
    lines = chart([bar(1, "\x1b[2J[red]", "running", (0, 10), ("n1",))], 1, plain=True)
    assert r"|1 \x1b[2J[red]###" in lines[2]
    assert all(line.isascii() and line.isprintable() for line in lines)


def test_in_a_row_of_many_nodes_an_array_is_one_bar():
    bars = [
        replace(bar(7 + n, "sweep", "running", (0, 10), names(n, n)), array_id=7, array_index=n)
        for n in range(1, 201)
    ]
    assert "│7 sweep███" in chart(bars, 200)[2]


def test_the_grace_between_two_jobs_is_not_drawn_as_free():
    bars = [bar(1, "", "running", (0, 30.9), ("n1",)), bar(2, "", "ordinary", (31.4, 60), ("n1",))]
    _, _, row, use, *_ = chart(bars, 1, minutes=120)
    assert ("█2░" in row, use.count("█")) == (True, 30)
