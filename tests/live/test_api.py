"""ccs.v1 over raw gRPC, as middleware would call it."""

import grpc
import pytest
from google.protobuf.field_mask_pb2 import FieldMask
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from ccs.model.terms import UNALTERABLE
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1 import request_pb2
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub
from tests.harness import FOUR_NODES

TRUE = {"arguments": [b"true"], "directory": b"/", "output": b"/dev/null"}


@pytest.fixture(scope="module")
def channel(start_module_island):
    island = start_module_island(FOUR_NODES.replace('"local"', '"emulated"'))
    with grpc.insecure_channel(island.home.address("access")) as channel:
        yield channel


@pytest.fixture
def api(channel):
    return IslandServiceStub(channel)


def held(api, **fields):
    return api.Submit(pb.SubmitRequest(command=TRUE, hold=True, **fields))


def test_health_and_reflection(channel):
    check = health_pb2.HealthCheckRequest(service="ccs.v1.IslandService")
    status = health_pb2_grpc.HealthStub(channel).Check(check).status
    assert status == health_pb2.HealthCheckResponse.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "ccs.v1.IslandService" in database.get_services()
    assert database.FindFileContainingSymbol("ccs.v1.Record").name == "ccs/v1/request.proto"


def test_a_key_makes_one_request_even_if_its_twins_arrive_together(api):
    submit = pb.SubmitRequest(command=TRUE, hold=True, idempotency_key="once")
    answers = [call.result() for call in [api.Submit.future(submit) for _ in range(10)]]
    assert len({answer.record.id for answer in answers}) == 1
    assert sorted(answer.repeated for answer in answers) == [False] + [True] * 9


def test_pages_cover_a_listing_once(api):
    array = held(api, array={"indices": range(25)}).record
    asked, pages = pb.ListRecordsRequest(ids=[array.id], page_size=10), []
    while not pages or asked.page_token:
        page = api.ListRecords(asked)
        pages.append([record.array_index for record in page.records])
        asked.page_token = page.next_page_token
    assert pages == [list(range(10)), list(range(10, 20)), list(range(20, 25))]


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("page_size", [1, 2, 1000])
def test_a_folded_listing_has_each_array_once_whatever_its_pages(api, page_size, newest_first):
    arrays = [range(3, 28), None, [7], [9, 2, 5]]
    ids = [held(api, array=it and {"indices": it}).record.id for it in arrays]
    api.Cancel(pb.CancelRequest(target={"id": ids[0], "array_index": 3}))
    how = {"page_size": page_size, "newest_first": newest_first}
    asked, records = pb.ListRecordsRequest(ids=ids, fold_arrays=True, **how), []
    while not records or asked.page_token:
        page = api.ListRecords(asked)
        records += page.records
        asked.page_token = page.next_page_token
    found = [(it.id, it.index_range[:], [each.count for each in it.elements]) for it in records]
    assert found[:: -1 if newest_first else 1] == [
        (ids[0], [4, 27], [24]),
        (ids[1], [], []),
        (ids[2] + 1, [], []),
        (ids[3], [2, 9], [3]),
    ]


def test_the_event_stream_resumes_where_it_was_left(api):
    stream = api.WatchEvents(pb.WatchEventsRequest(), timeout=30)
    next(stream)
    job = held(api).record
    first = next(stream)
    stream.cancel()
    api.Cancel(pb.CancelRequest(target={"id": job.id}))
    stream = api.WatchEvents(pb.WatchEventsRequest(after_sequence=first.sequence), timeout=30)
    second = next(response for response in stream if response.events)
    stream.cancel()
    assert [(e.request_id, e.what) for e in (*first.events, *second.events)] == [
        (job.id, "submitted"),
        (job.id, "ended"),
    ]


def test_alter_takes_the_masked_fields_and_clears_absent_ones(api):
    job = held(api, terms={"name": "old", "demand": {"nodes": 2, "exclude": ["n1"]}}).record
    alter = pb.AlterRequest(
        target={"id": job.id},
        terms={"name": "ignored", "demand": {"tasks": 3, "exclude": ["n2"]}},
        update_mask=FieldMask(paths=["demand.nodes", "demand.tasks", "demand.exclude"]),
    )
    terms = api.Alter(alter).record.terms
    assert terms.demand == request_pb2.Demand(tasks=3, exclude=["n2"], partition="main")
    assert terms.name == "old"


def test_a_refusal_carries_offers(api):
    with pytest.raises(grpc.RpcError) as error:
        api.Submit(pb.SubmitRequest(command=TRUE, terms={"demand": {"nodes": 5}}))
    assert error.value.code() is grpc.StatusCode.FAILED_PRECONDITION
    refusal = dict(error.value.trailing_metadata())["ccs-refusal-bin"]
    assert request_pb2.Refusal.FromString(refusal).offers[0].node_count == 4


@pytest.mark.parametrize(
    ("method", "fields", "code"),
    [
        ("Submit", {}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE, "terms": {"demand": {"nodes": 0}}}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE, "terms": {"duration": {"seconds": 0}}}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE, "terms": {"at": {"seconds": 2**62}}}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE, "terms": {"kind": 77}}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE | {"script": b"#" * 2**21}}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE | {"arguments": [b"a\0b"]}}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE, "array": {"indices": [1, 1]}}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE, "terms": {"after": [10**9]}}, "NOT_FOUND"),
        ("Submit", {"command": TRUE, "terms": {"at": {"seconds": 1}}}, "FAILED_PRECONDITION"),
        ("Cancel", {"target": {"id": 10**9}}, "NOT_FOUND"),
        ("Alter", {"target": {"id": 1}, "update_mask": {"paths": ["size"]}}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE, "force": True}, "INVALID_ARGUMENT"),
        ("Submit", {"command": TRUE, "series": {"count": 2}}, "INVALID_ARGUMENT"),
        ("ListLosses", {}, "INVALID_ARGUMENT"),
        ("Extend", {"target": {"id": 1}, "duration": {"seconds": -1}}, "INVALID_ARGUMENT"),
        ("Resize", {"target": {"id": 1}, "nodes": 0}, "INVALID_ARGUMENT"),
        ("Confirm", {"target": {"id": 10**9}}, "NOT_FOUND"),
        ("ResumeNodes", {"names": ["n9"]}, "INVALID_ARGUMENT"),
        ("ListRecords", {"page_token": "x"}, "INVALID_ARGUMENT"),
        ("GetPlan", {"partition": "none"}, "INVALID_ARGUMENT"),
    ],
)
def test_bad_calls_get_standard_codes_and_change_nothing(api, method, fields, code):
    api.Submit(pb.SubmitRequest(command=TRUE, hold=True, idempotency_key="there is a request 1"))
    before = api.ListRecords(pb.ListRecordsRequest(include_finished=True))
    with pytest.raises(grpc.RpcError) as error:
        getattr(api, method)(getattr(pb, f"{method}Request")(**fields))
    assert error.value.code().name == code
    assert api.ListRecords(pb.ListRecordsRequest(include_finished=True)) == before


@pytest.mark.parametrize("name", UNALTERABLE)
def test_an_unalterable_term_is_refused(api, name):
    window = {"kind": "KIND_RESERVATION", "duration": {"seconds": 60}}
    reservation = api.Submit(pb.SubmitRequest(terms=window, hold=True)).record
    record = reservation if name == "maintenance" else held(api).record
    values = {"kind": window["kind"], "inside": reservation.id, "tentative": {"seconds": 60}}
    terms = {name: (values | {"deploy": "image"}).get(name, True)}
    order = pb.AlterRequest(target={"id": record.id}, terms=terms, update_mask={"paths": [name]})
    with pytest.raises(grpc.RpcError, match=f"'{name}' cannot be altered") as error:
        api.Alter(order)
    assert error.value.code().name == "INVALID_ARGUMENT"
    assert api.GetRecord(pb.GetRecordRequest(target={"id": record.id})).record == record


def test_each_of_many_submits_has_its_own_answer(api):
    first = held(api, idempotency_key="before").record
    job = {"command": TRUE, "hold": True}
    never = {"kind": "KIND_RESERVATION", "demand": {"nodes": 4}, "duration": {"seconds": 60}}
    never["at"] = {"seconds": api.GetIsland(pb.GetIslandRequest()).now.seconds + 7200}
    submits = [
        job | {"idempotency_key": "twin"},
        {"hold": True},
        job | {"idempotency_key": "twin"},
        job | {"terms": {"after": [10**9]}},
        {"terms": never},
        {"terms": never},
        job | {"idempotency_key": "before"},
        job | {"array": {"indices": [1, 2]}},
    ]
    outcomes = api.SubmitMany(pb.SubmitManyRequest(submits=submits)).outcomes
    twin, _, again, _, booked, refused, old, array = outcomes
    api.Cancel(pb.CancelRequest(target={"id": booked.receipt.record.id}))
    assert [it.error.code for it in outcomes] == [0, 3, 0, 5, 0, 9, 0, 0]
    assert (again.receipt.record.id, again.receipt.repeated) == (twin.receipt.record.id, True)
    assert (old.receipt.record.id, old.receipt.repeated) == (first.id, True)
    assert twin.receipt.record.id < booked.receipt.record.id < array.receipt.record.id
    assert refused.error.offers[0].start.seconds != never["at"]["seconds"]
    assert [it.count for it in array.receipt.record.elements] == [2]


@pytest.mark.parametrize(
    ("submits", "complaint"),
    [([{}] * 1001, "1,000 submits"), ([{"array": {"indices": range(50_001)}}] * 2, "100,000")],
)
def test_too_many_submits_are_refused_whole(api, submits, complaint):
    with pytest.raises(grpc.RpcError, match=complaint) as error:
        api.SubmitMany(pb.SubmitManyRequest(submits=submits))
    assert error.value.code() is grpc.StatusCode.INVALID_ARGUMENT
