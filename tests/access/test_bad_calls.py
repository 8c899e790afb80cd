"""What a client of one's own can send: each limit, and each field at its extremes.

The nodes are emulated, so no command is run. CCS_CALLS=500 tries that many messages for each call.
"""

import math
import os
import re
import time

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from ccs.model import limits
from ccs.rpc.channels import channel
from ccs.rpc.v1.campaign_pb2 import CAMPAIGN_STATE_DRAFT
from tests.access.raw import METHODS, request_for, send, stopped

CONFIG = """
[planning]
kill_grace = "1s"

[[partitions]]
name = "main"
sharing = "whole-node"

[[partitions]]
name = "shared"
sharing = "shared"

[[nodes]]
names = "n[1-64]"
partition = "main"
cpus = 2
memory = "2G"
agent = "emulated"

[[nodes]]
names = "s[1-2]"
partition = "shared"
cpus = 8
memory = "8G"
gpus = 2
agent = "emulated"
"""
COMMAND = {"arguments": [b"true"], "directory": b"/"}
TERMS = {"duration": {"seconds": 3600}, "demand": {"nodes": 1}}
SOON = {"seconds": int(time.time()) + 86_400}
RESERVATION = TERMS | {"kind": "KIND_RESERVATION", "at": SOON}
DEFINITION = {
    "steps": [{"name": "a", "command": [b"true"], "cpus": 1}],
    "stores": [b"/nowhere"],
    "launchers": [{"name": "other"}],
    "pilots": {"most": 2, "lease_seconds": 60, "command": COMMAND},
}
TASK = {"name": b"t"}
MIB = 1024 * 1024


@pytest.fixture(scope="module")
def island(start_module_island):
    return start_module_island(CONFIG)


@pytest.fixture(scope="module")
def raw(island):
    with channel(island.home.address("access")) as opened:
        yield opened


def ok(raw, name, /, **fields):
    status, answer = send(raw, name, request_for(name, **fields))
    assert status == "OK", answer
    return answer


def submit(terms=(), command=(), **more):
    return {"terms": TERMS | dict(terms), "command": COMMAND | dict(command), "hold": True} | more


# A call, the limit, its fields for a given size, and what the refusal says.
SIZES = {
    "script": ("Submit", MIB, lambda n: submit(command={"script": b"#" * (n - 5)}), "1 MiB"),
    "environment": (
        "Submit",
        MIB,
        lambda n: submit(command={"environment": [b"A=" + b"a" * (n - 2)]}),
        "1 MiB",
    ),
    "path": ("Submit", 4096, lambda n: submit(command={"output": b"o" * n}), "4096"),
    "name": ("Submit", 200, lambda n: submit({"name": "n" * n}), "200"),
    "key": ("Submit", 200, lambda n: submit(idempotency_key="k" * n), "200"),
    "labels": (
        "Submit",
        32,
        lambda n: submit({"labels": {f"l{i}": "v" for i in range(n)}}),
        "32 labels",
    ),
    "index": ("Submit", 10**8, lambda n: submit(array={"indices": [n]}), "100,000,000"),
    "duration": (
        "Submit",
        limits.MAX_DURATION,
        lambda n: submit({"duration": {"seconds": n}}),
        "--time",
    ),
    "users": (
        "Submit",
        1000,
        lambda n: {"terms": RESERVATION | {"users": [f"u{i}" for i in range(n)]}},
        "1,000 users",
    ),
    "ids": ("ListRecords", 1000, lambda n: {"ids": range(n)}, "1,000"),
    "watched ids": ("WatchEvents", 1000, lambda n: {"ids": range(n)}, "1,000"),
    "filters": (
        "ListRecords",
        32,
        lambda n: {"labels": {f"l{i}": "v" for i in range(n)}},
        "32 labels",
    ),
}


@pytest.mark.parametrize(("name", "most", "fields", "words"), SIZES.values(), ids=SIZES)
def test_a_size_is_accepted_up_to_its_limit(raw, name, most, fields, words):
    ok(raw, name, **fields(most))
    status, text = send(raw, name, request_for(name, **fields(most + 1)))
    assert status == "INVALID_ARGUMENT"
    assert words in text


@pytest.mark.parametrize(
    ("fields", "expected", "words"),
    [
        (submit(array={"indices": range(100_001)}), "INVALID_ARGUMENT", "100,000 elements"),
        (submit({"after": range(1, 1002)}), "INVALID_ARGUMENT", "at most 1,000"),
        (submit(command={"script": b"#" * 4 * MIB}), "RESOURCE_EXHAUSTED", "larger than max"),
    ],
    ids=["array", "dependencies", "message"],
)
def test_too_much_is_refused_without_the_planner(island, raw, fields, expected, words):
    with stopped(island, "planning"):
        status, text = send(raw, "Submit", request_for("Submit", **fields))
    assert (status, words in text) == (expected, True), text


@pytest.mark.parametrize("start", ["at", "not_before"])
def test_a_start_must_lie_within_the_horizon(raw, start):
    def ask(seconds):
        terms = {start: {"seconds": int(time.time()) + seconds}}
        return send(raw, "Submit", request_for("Submit", **submit(terms, hold=False)))

    assert ask(limits.HORIZON - 86_400)[0] == "OK"
    status, text = ask(limits.HORIZON + 86_400)
    assert (status, "horizon" in text) == ("FAILED_PRECONDITION", True), text


@pytest.mark.parametrize("name", ["Submit", "WatchEvents"])
def test_bytes_that_are_no_message_are_invalid(raw, name):
    assert send(raw, name, b"\xff\xff\xff")[0] == "INVALID_ARGUMENT"


@pytest.mark.slow
def test_a_user_has_at_most_a_hundred_campaigns(raw):
    request, other = request_for("CreateCampaign", definition=DEFINITION), [("ccs-user", "eve")]
    statuses = [send(raw, "CreateCampaign", request, other)[0] for _ in range(101)]
    assert statuses == 100 * ["OK"] + ["FAILED_PRECONDITION"]
    for campaign in ok(raw, "ListCampaigns").campaigns:
        send(
            raw,
            "ChangeCampaign",
            request_for("ChangeCampaign", campaign=campaign.id, action="CAMPAIGN_ACTION_DELETE"),
            other,
        )


NUMBERS = [0, 1, 2, 3, -1, 60, 65_536, 10**8, 2**31 - 1, -(2**31), 2**32 - 1, 2**40]
NUMBERS += [SOON["seconds"], limits.MAX_DURATION, 253_402_300_799, 2**63 - 1, -(2**63)]
TEXTS = ["", "a", "\0", "n1", "s1", "n[1-9]", "shared", "nodes", "UTC", "read", "../a", "/"]
TEXTS += ["\x1b[2J\n", "%s{0}'\"\\(", "語" * 200, "9" * 5000, "demand", "at", "range"]
VALUES = {
    Field.CPPTYPE_BOOL: [True, False],
    Field.CPPTYPE_DOUBLE: [0, 1, 0.5, -1, 5e-324, 1e308, math.inf, -math.inf, math.nan],
    Field.CPPTYPE_ENUM: [0, 1, 2, 3, 4, 5, 99, -1],
    Field.CPPTYPE_INT32: [n for n in NUMBERS if -(2**31) <= n < 2**31],
    Field.CPPTYPE_UINT32: [n for n in NUMBERS if 0 <= n < 2**32],
    Field.CPPTYPE_INT64: NUMBERS,
    Field.CPPTYPE_UINT64: [*(n for n in NUMBERS if n >= 0), 2**64 - 1],
    Field.CPPTYPE_STRING: TEXTS,
}


def values(field):
    if field.type == Field.TYPE_BYTES:
        return [*(text.encode() for text in TEXTS), b"\xff", b"A=\xfe"]
    return VALUES[field.cpp_type]


def weight(field):
    if field.name in ("target", "campaign"):  # Bent, these only find nothing.
        return 0.2
    return len(field.message_type.fields) if field.message_type else 1


def bend(message, random):
    """Clear a field, or set one to an extreme, at any depth."""
    fields = message.DESCRIPTOR.fields
    if not fields:
        return
    [field] = random.choices(fields, [weight(field) for field in fields])
    part, inner = getattr(message, field.name), field.message_type
    if random.random() < 0.1:
        message.ClearField(field.name)
    elif inner and inner.GetOptions().map_entry:
        key, value = inner.fields
        if value.message_type:
            bend(part[random.choice(values(key))], random)
        else:
            part[random.choice(values(key))] = random.choice(values(value))
    elif inner:
        bend((part[0] if part else part.add()) if field.is_repeated else part, random)
    elif field.is_repeated:
        value = random.choice(values(field))
        part.extend(random.choice([[value], [value] * 2, [value] * 2000]))
        if field.cpp_type == Field.CPPTYPE_INT64 and random.random() < 0.1:
            part.extend(range(70_000))  # More than SQL takes as parameters.
    else:
        setattr(message, field.name, random.choice(values(field)))


def sensible(raw, name, random):
    """A call that would mostly succeed, so that a bent one gets beyond the first check."""
    job = submit(hold=False)
    reservation = {"terms": RESERVATION}
    series = reservation | {"series": {"every_days": 1, "count": 2, "zone": "UTC"}}
    ranged = submit({"range": {"dimension": "nodes", "most": 4, "step": 1}}, hold=False)
    any_ = random.choice(
        [job, submit(), reservation, series, ranged, job | {"array": {"indices": [1, 2]}}]
    )
    fields = {
        "Submit": any_,
        "SubmitMany": {"submits": [any_, job]},
        "ListLosses": {"submit": any_},
        "ListOffers": {"terms": any_["terms"]},
        "Alter": {"terms": TERMS},
        "Signal": {"signal": 10},
        "Extend": {"duration": {"seconds": 7200}},
        "Resize": {"nodes": 2},
        "DrainNodes": {"names": ["n2"]},
        "ResumeNodes": {"names": ["n2"]},
        "CreateToken": {"name": "t"},
        "SetAccount": {"name": "a"},
        "SetAccounts": {"accounts": [{"name": "a"}, {"name": "b", "parent": "a"}]},
        "RunTasks": {"key": "k", "arguments": [b"true"], "attempt": 1, "tasks": [{"node": "n1"}]},
        "ControlTasks": {"key": "k", "attempt": 1, "nodes": ["n1"]},
        "CreateCampaign": {"definition": DEFINITION},
        "AddTasks": {"first": 2, "tasks": [TASK]},
        "ChangeCampaign": {"action": "CAMPAIGN_ACTION_PRIORITIZE"},
        "Exchange": {"pilot": 1, "sequence": 1, "capacity": {"cpus": 1}, "idle": {"cpus": 1}},
    }.get(name, {})
    request = request_for(name, **fields)
    if hasattr(request, "target") or hasattr(request, "targets"):
        status, answer = send(raw, "Submit", request_for("Submit", **any_))
        target = request.targets.add() if hasattr(request, "targets") else request.target
        target.id = answer.record.id if status == "OK" else 1
        if name == "Retry":
            send(raw, "Cancel", request_for("Cancel", target=target))
    if hasattr(request, "campaign"):
        request.campaign = id = ok(raw, "CreateCampaign", definition=DEFINITION).campaign
        ok(raw, "AddTasks", campaign=id, first=1, tasks=[TASK])
        if name != "AddTasks":
            ok(raw, "ChangeCampaign", campaign=id, action="CAMPAIGN_ACTION_RESUME")
    return request


def clear_away(raw):
    if records := ok(raw, "ListRecords").records:
        ok(raw, "Withdraw", targets=[{"id": id} for id in {r.array_id or r.id for r in records}])
    for campaign in ok(raw, "ListCampaigns").campaigns:
        action = "DELETE" if campaign.state == CAMPAIGN_STATE_DRAFT else "CANCEL"
        ok(raw, "ChangeCampaign", campaign=campaign.id, action=f"CAMPAIGN_ACTION_{action}")


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_no_message_is_a_fault(island, raw, name):
    calls = int(os.environ.get("CCS_CALLS", 12))
    calls *= 8 if name in ("Submit", "Alter", "ListOffers") else 1
    logged = {log: log.stat().st_size for log in island.home.logs.glob("*.log")}

    @settings(
        max_examples=calls,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def check(random):
        request = sensible(raw, name, random)
        wanted = request.SerializeToString()
        for _ in range(random.choice([1, 1, 2, 3])):
            bend(request, random)
        if name == "Alter" and not request.update_mask.paths:
            request.update_mask.paths.extend(field.name for field, _ in request.terms.ListFields())
        if getattr(request, "wait_seconds", 0) > 0.1 or getattr(request, "follow", False):
            request = type(request).FromString(wanted)  # It is meant to take long.
        status, answer = send(raw, name, request)
        fine = ("OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION", "PERMISSION_DENIED")
        assert status in fine or "larger than max" in answer, (status, answer, str(request)[:600])
        if random.random() < 0.1:
            clear_away(raw)

    check()
    clear_away(raw)
    for log in island.home.logs.glob("*.log"):
        news = log.read_bytes()[logged.get(log, 0) :]
        assert not re.search(b'Traceback|"level": "error"', news), news.decode()[-3000:]
