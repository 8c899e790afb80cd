"""Every field of the proto's terms is declared, and survives each way that it travels."""

import dataclasses
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import pytest

from ccs import InvalidInput
from ccs.client import decode
from ccs.model.terms import IN_DEMAND, TERMS, Dimension, Kind, Prefer, Range, ResourceRequest, Terms
from ccs.parsing import flags
from ccs.parsing.keywords import Options, read_terms
from ccs.rpc import convert
from ccs.rpc.v1 import request_pb2 as pb
from ccs.store.rows import terms_from_json, terms_to_json

THEN = datetime(2040, 1, 2, 3, 4, 5, tzinfo=UTC)
SAMPLES = {  # By syntax: as it is typed, as it is in the terms, and as it is in a record.
    "flag": ("", True, True),
    "count": ("3", 3, 3),
    "width": ("3", 3, 3),
    "gpus": ("3", 3, 3),
    "gpu count": ("3", 3, 3),
    "size": ("2G", 2048, 2048),
    "fraction": ("75%", 0.75, 0.75),
    "duration": ("2h", 7200, timedelta(hours=2)),
    "durations": ("2h", 7200, timedelta(hours=2)),
    "time": (THEN.isoformat(), int(THEN.timestamp()), THEN),
    "signal": ("12", 12, 12),
    "prefer": ("largest", Prefer.LARGEST, "largest"),
    "text": ("word", "word", "word"),
    "words": ("start,end", frozenset({"start", "end"}), ("end", "start")),
    "hosts": ("n[1-2]", frozenset({"n1", "n2"}), ("n1", "n2")),
    "counts": ("matlab:2", frozenset({("matlab", 2)}), {"matlab": 2}),
    "labels": ("a=b", frozenset({("a", "b")}), {"a": "b"}),
    "id": ("7", 7, 7),
    "ids": ("7,8", frozenset({7, 8}), (7, 8)),
}
WITHOUT_SYNTAX = {"kind": Kind.RESERVATION, "range": Range(Dimension.NODES, 8, 2)}
NEEDS_MORE = {"prefer": "range", "range": "nodes", "deadline": "duration", "spare_nodes": "nodes"}
PROTO_FIELDS = sorted({*pb.Terms.DESCRIPTOR.fields_by_name, *pb.Demand.DESCRIPTOR.fields_by_name})
PROTO_FIELDS.remove("demand")


def values_with(name):
    """A sample of this term, and of all that it needs."""
    it = TERMS[name]
    values = {name: SAMPLES[it.syntax][1] if it.syntax else WITHOUT_SYNTAX[name]}
    for needed in f"{it.needs} {NEEDS_MORE.get(name, '')}".split():
        values |= values_with(needed)
    values |= {"gpus": 1} if name == "gpu_fraction" else {}
    return values | ({"kind": Kind.RESERVATION} if it.only == "reservation" else {})


def terms_of(values):
    demand = ResourceRequest(**{name: it for name, it in values.items() if name in IN_DEMAND})
    return Terms(demand, **{name: it for name, it in values.items() if name not in IN_DEMAND})


def test_the_proto_and_the_declarations_have_the_same_fields():
    assert sorted(TERMS) == PROTO_FIELDS
    assert (
        len(dataclasses.fields(Terms)) + len(dataclasses.fields(ResourceRequest)) == len(TERMS) + 1
    )
    assert [*pb.Range.DESCRIPTOR.fields_by_name] == [it.name for it in dataclasses.fields(Range)]


def test_declarations_name_only_other_terms_and_take_no_key_of_what_was_granted():
    for it in TERMS.values():
        assert {*f"{it.needs} {it.excludes} {it.replaces}".split()} <= TERMS.keys()
    assert flags.DECLARED.keys() == {it.keyword for it in TERMS.values() if it.section}
    assert flags.DECLARED.keys() == Options.__optional_keys__
    assert {it.in_record for it in TERMS.values()}.isdisjoint(pb.Record.DESCRIPTOR.fields_by_name)


@pytest.mark.parametrize("name", PROTO_FIELDS)
def test_a_field_goes_to_the_island_into_its_store_and_back_into_a_record(name):
    it, terms = TERMS[name], terms_of(values_with(name))
    sent = convert.terms_to_proto(terms)
    assert name in {field.name for field, _ in (*sent.ListFields(), *sent.demand.ListFields())}
    received = convert.terms_from_proto(pb.Terms.FromString(sent.SerializeToString()))
    assert received == terms_from_json(terms_to_json(received)) == terms

    record = decode.record(pb.Record(terms=sent))
    assert dataclasses.replace(record) == record  # No field is left unset.
    if name == "longest":
        assert record.time_range == (timedelta(hours=2), timedelta(hours=2))
    elif name == "range":
        assert (record.range.of, str(record.range)) == ("nodes", "3-8:2")
    else:
        expected = SAMPLES[it.syntax][2] if it.syntax else WITHOUT_SYNTAX[name]
        assert getattr(record, it.in_record) == expected


@pytest.mark.parametrize("name", [name for name, it in TERMS.items() if it.section])
def test_an_option_is_read_into_its_field(name):
    it, values = TERMS[name], values_with(name)
    command = click.Command("", params=[*flags.OPTIONS.values()])
    words = [it.flags.split()[0], *SAMPLES[it.syntax][0].split()]
    options = flags.given(command.make_context("", words).params)
    if it.syntax == "ids":  # The SDK asks the island for the ids.
        options[it.keyword] = [*map(int, options[it.keyword])]
    base = terms_of({other: value for other, value in values.items() if other != name})
    assert read_terms(options, base)[0] == terms_of(values)


@pytest.mark.parametrize("name", [name for name, it in TERMS.items() if it.bounds])
def test_a_value_above_its_bounds_is_refused_by_the_name_of_its_option(name):
    it = TERMS[name]
    above = it.bounds[1] + 1
    wrapped = {"text": lambda: "x" * above, "counts": lambda: frozenset({("a", above)})}
    with pytest.raises(InvalidInput, match=f"^{it.called} .*(must be|at most)"):
        terms_of(values_with(name) | {name: wrapped.get(it.syntax, lambda: above)()})


def test_a_record_shows_what_was_asked_for_beside_what_was_granted():
    asked = convert.terms_to_proto(Terms(ResourceRequest(tasks=4, gpus_per_node=1, memory_mib=512)))
    record = decode.record(pb.Record(terms=asked, node_count=2, gpus=2, memory_mib=1024))
    assert (record.asked_nodes, record.asked_gpus, record.asked_memory_mib) == (None, None, 512)
    assert (record.node_count, record.gpus, record.memory_mib) == (2, 2, 1024)


def test_terms_are_stored_as_they_were_released():
    terms = Terms(
        ResourceRequest(nodes=2, on=frozenset("ba")), 60, name="x", labels=frozenset({("k", "v")})
    )
    assert terms_to_json(terms) == (
        '{"demand": {"nodes": 2, "on": ["a", "b"]}, "duration": 60, "name": "x", '
        '"labels": [["k", "v"]]}'
    )


def test_the_generated_types_and_the_table_of_options_are_up_to_date():
    script = Path(__file__).parents[2] / "scripts/options.py"
    run = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
