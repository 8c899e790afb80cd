"""Every call of ccs.v1, by every kind of caller, over TLS."""

import importlib
import pkgutil

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

import ccs.rpc.v1
from ccs.managers.access.permissions import RULES
from ccs.rpc.callers import bearing, on_behalf_of
from ccs.rpc.channels import channel

# The call's target is a job of "owner". "reader" and "worker" are narrow tokens of that user, and
# "portal" is a delegating token that acts for that user.
CALLERS = ("anonymous", "worker", "reader", "portal", "owner", "other", "operator", "admin")
ALL = "reader portal owner other operator admin"
SUBMITTERS = "portal owner other operator admin"
OWNER_OR_STAFF = "portal owner operator admin"
OWNER = "portal owner"
PEOPLE = "owner other operator admin"
STAFF = "operator admin"

PRIORITY = {"terms": {"priority": 5}}
MAY = [
    ("Submit", SUBMITTERS),
    ("Submit", STAFF, PRIORITY),
    ("Submit", STAFF, {"force": True}),
    ("Submit", STAFF, {"terms": {"maintenance": True}}),
    ("SubmitMany", SUBMITTERS),
    ("SubmitMany", STAFF, {"submits": [{}, PRIORITY]}),
    ("ListOffers", ALL),
    ("GetRecord", ALL),
    ("ListRecords", ALL),
    ("ListStarts", ALL),
    ("Explain", ALL),
    ("Cancel", OWNER_OR_STAFF),
    ("Hold", OWNER_OR_STAFF),
    ("Withdraw", OWNER_OR_STAFF),
    ("Release", OWNER_OR_STAFF),
    ("Alter", OWNER_OR_STAFF),
    ("Alter", STAFF, PRIORITY | {"update_mask": {"paths": ["priority"]}}),
    ("Alter", OWNER, {"update_mask": {"paths": ["mail"]}}),
    ("Retry", OWNER),
    ("Requeue", OWNER_OR_STAFF),
    ("Signal", OWNER_OR_STAFF),
    ("Confirm", OWNER_OR_STAFF),
    ("Extend", OWNER_OR_STAFF),
    ("Resize", OWNER_OR_STAFF),
    ("ListLosses", STAFF),
    ("ListLosses", STAFF, {"drain": {}}),
    ("ListLosses", STAFF, {"drain": {}, "withdraw": {}}),
    ("ListLosses", SUBMITTERS, {"withdraw": {}}),
    ("ListLosses", SUBMITTERS, {"extend": {}}),
    ("ListLosses", STAFF, {"expedite": {}}),
    ("Expedite", STAFF),
    ("DrainNodes", STAFF),
    ("ResumeNodes", STAFF),
    ("WatchEvents", ALL),
    ("ReadOutput", f"reader {OWNER}"),
    ("WriteInput", OWNER),
    ("GetPlan", ALL),
    ("GetTop", ALL),
    ("GetUseHistory", ALL),
    ("ListNodes", ALL),
    ("GetIsland", ALL),
    ("WhoAmI", ALL),
    ("CreateToken", PEOPLE),
    ("ListTokens", PEOPLE),
    ("ListTokens", "admin", {"all_users": True}),
    ("RevokeToken", PEOPLE),
    ("SetAccount", "admin"),
    ("SetAccounts", "admin"),
    ("DeleteAccount", "admin"),
    ("ListAccounts", ALL),
    ("GetUsage", ALL),
    ("GetShares", ALL),
    ("ListAudit", "admin"),
    ("ListSeats", OWNER),
    ("RunTasks", OWNER),
    ("ControlTasks", OWNER),
    ("InspectNodes", ALL),
    # No campaign exists. Whose one is, the campaign service checks, and its own tests do.
    ("CreateCampaign", SUBMITTERS),
    ("AddTasks", SUBMITTERS),
    ("ChangeCampaign", SUBMITTERS),
    ("GetCampaign", ALL),
    ("ListCampaigns", ALL),
    ("ListTasks", ALL),
    ("Exchange", f"worker {SUBMITTERS}", {"campaign": 7}),
    ("Exchange", SUBMITTERS, {"campaign": 8}),
    ("CheckLease", f"worker {SUBMITTERS}", {"campaign": 7}),
    ("Drive", SUBMITTERS, {"campaign": 7}),
]

METHODS = [
    method
    for module in pkgutil.iter_modules(ccs.rpc.v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(
        f"ccs.rpc.v1.{module.name}"
    ).DESCRIPTOR.services_by_name.values()
    for method in service.methods
]


@pytest.fixture(scope="module")
def callers(site):
    portal = site.token(site.admin, "delegate,submit", acts_for=[site.ada])
    return {
        "anonymous": (),
        "worker": bearing(site.token(site.ada, "campaign:7")),
        "reader": bearing(site.token(site.ada, "read")),
        "portal": bearing(portal) + on_behalf_of(site.ada),
        "owner": bearing(site.token(site.ada)),
        "other": bearing(site.token(site.bob)),
        "operator": bearing(site.token(site.operator, "submit,tokens,operate")),
        "admin": bearing(site.token(site.admin, "submit,tokens,operate,admin")),
    }


@pytest.fixture(scope="module")
def job(site):
    ada = site.as_user(site.ada)
    return ada.cancel(ada.submit(["true"], hold=True))


@pytest.fixture(scope="module")
def tls(site):
    with channel(site.address, authority=site.authority.read_bytes()) as opened:
        yield opened


def test_every_call_has_a_rule_and_a_row_here():
    ruled = {f"{service}.{name}" for service, rules in RULES.items() for name in rules}
    assert ruled == {method.full_name for method in METHODS}
    assert sorted({row[0] for row in MAY}) == sorted(method.name for method in METHODS)


@pytest.mark.parametrize("row", MAY, ids=[row[0] for row in MAY])
def test_who_may_call(tls, callers, job, row):
    name, allowed, fields = (*row, {})[:3]
    [method] = (method for method in METHODS if method.name == name)
    targets = {"target": {"id": job.id}, "targets": [{"id": job.id}]}
    fields |= {key: it for key, it in targets.items() if key in method.input_type.fields_by_name}
    expected = {caller: "in" if caller in allowed.split() else "denied" for caller in CALLERS}
    found = {caller: outcome(tls, method, fields, callers[caller]) for caller in CALLERS}
    assert found == expected | {"anonymous": "unknown"}


@pytest.mark.parametrize("call", ["Planning/Attach", "Fleet/ListAgents", "Fleet/ReadOutput"])
def test_the_public_port_leads_to_no_manager(tls, callers, call):
    with pytest.raises(grpc.RpcError) as error:
        tls.unary_unary(f"/ccs.internal.{call}")(b"", 60, callers["admin"])
    assert error.value.code() is grpc.StatusCode.UNIMPLEMENTED


def outcome(tls, method, fields, metadata):
    """A call that is let in may still make no sense."""
    call = (tls.stream_stream if method.client_streaming else tls.unary_stream)(
        f"/{method.containing_service.full_name}/{method.name}",
        GetMessageClass(method.input_type).SerializeToString,
        GetMessageClass(method.output_type).FromString,
    )
    request = GetMessageClass(method.input_type)(**fields)
    answers = call(iter([request]) if method.client_streaming else request, 60, metadata)
    try:
        answer = next(answers, None)
    except grpc.RpcError as error:
        fine = dict.fromkeys(("INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"), "in")
        words = fine | {"UNAUTHENTICATED": "unknown", "PERMISSION_DENIED": "denied"}
        return words.get(error.code().name, str(error))
    finally:
        answers.cancel()
    codes = [it.error.code for it in getattr(answer, "outcomes", ())]
    return "denied" if grpc.StatusCode.PERMISSION_DENIED.value[0] in codes else "in"
