"""The permissions and the lane of each call of ccs.v1. A call that is not listed is refused."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Final

from ccs.managers.access.rate_limit import Lane
from ccs.model.access import Scope
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.request_pb2 import Terms


class Whose(Enum):
    """Whose request the call's `target` may be."""

    ANYONES = auto()
    OWN = auto()
    OWN_UNLESS_OPERATOR = auto()


@dataclass(frozen=True, slots=True)
class Rule:
    scope: Scope
    whose: Whose = Whose.ANYONES
    for_operators: Callable[[Any], str | None] | None = None
    """Returns the name of the option in a call that requires an operator, if there is one."""
    workers: bool = False
    """Whether a token for the call's `campaign` is accepted in place of the scope."""
    audited: bool = False
    """Whether the call is always audited. Calls that need an operator's rights are anyway."""
    lane: Lane | None = None
    """None for calls that the access manager answers by itself, or that wait on purpose."""

    def lane_of(self, request: Any) -> Lane | None:
        is_search = isinstance(request, pb.SubmitRequest) and needs_search(request.terms)
        return Lane.SEARCHES if is_search else self.lane


def needs_search(terms: Terms) -> bool:
    """Tell whether a submit needs a search, which is too costly to batch by the hundred."""
    return terms.HasField("at") or terms.HasField("deadline")


def _in_submit(submit: pb.SubmitRequest) -> str | None:
    if submit.force:
        return "--force"
    if submit.terms.maintenance:
        return "Maintenance"
    return "--priority" if submit.terms.priority else None


def _in_submits(many: Any) -> str | None:
    return next(filter(None, map(_in_submit, many.submits)), None)


def _in_alter(alter: pb.AlterRequest) -> str | None:
    return "--priority" if "priority" in alter.update_mask.paths else None


def _in_losses(asked: pb.ListLossesRequest) -> str | None:
    fields = {field.name for field, _ in asked.ListFields()}
    return None if fields in ({"withdraw"}, {"extend"}) else "This"


_LOOK = Rule(Scope.READ)
_SEARCH = Rule(Scope.READ, lane=Lane.SEARCHES)
_REPORT = Rule(Scope.READ, lane=Lane.REPORTS)
_ASK = Rule(Scope.SUBMIT, lane=Lane.BATCHES)
_CHANGE = Rule(Scope.SUBMIT, Whose.OWN_UNLESS_OPERATOR, lane=Lane.CHANGES)
_REBOOK = replace(_CHANGE, lane=Lane.SEARCHES)
_PRIVATE = Rule(Scope.SUBMIT, Whose.OWN)
_WORK = Rule(Scope.SUBMIT, workers=True)
_OPERATE = Rule(Scope.OPERATE, audited=True)
_ADMINISTER = Rule(Scope.ADMIN, audited=True)

RULES: Final[dict[str, dict[str, Rule]]] = {
    "ccs.v1.IslandService": {
        "Submit": Rule(Scope.SUBMIT, for_operators=_in_submit, lane=Lane.CHANGES),
        "SubmitMany": replace(_ASK, for_operators=_in_submits),
        "ListOffers": _SEARCH,
        "GetRecord": _LOOK,
        "ListRecords": _LOOK,
        "ListStarts": _SEARCH,
        "Explain": _SEARCH,
        "Cancel": _CHANGE,
        "Hold": _CHANGE,
        "Withdraw": replace(_CHANGE, lane=Lane.BATCHES),
        "Release": _CHANGE,
        "Alter": replace(_REBOOK, for_operators=_in_alter),
        "Retry": replace(_PRIVATE, lane=Lane.BATCHES),
        "Requeue": _CHANGE,
        "Expedite": replace(_OPERATE, lane=Lane.SEARCHES),
        "Signal": _CHANGE,
        "Confirm": _CHANGE,
        "Extend": _REBOOK,
        "Resize": _REBOOK,
        "ListLosses": Rule(Scope.SUBMIT, for_operators=_in_losses, lane=Lane.SEARCHES),
        "DrainNodes": _OPERATE,
        "ResumeNodes": _OPERATE,
        "WatchEvents": _LOOK,
        "ReadOutput": Rule(Scope.READ, Whose.OWN),
        "WriteInput": _PRIVATE,
        "GetPlan": _SEARCH,
        "GetTop": _LOOK,
        "GetUseHistory": _LOOK,
        "ListNodes": _LOOK,
        "GetIsland": _LOOK,
    },
    "ccs.v1.AccessService": {
        "WhoAmI": _LOOK,
        "CreateToken": Rule(Scope.TOKENS),  # It audits itself, to record the token's id.
        "ListTokens": Rule(Scope.TOKENS),
        "RevokeToken": Rule(Scope.TOKENS, audited=True),
        "SetAccount": _ADMINISTER,
        "SetAccounts": _ADMINISTER,
        "DeleteAccount": _ADMINISTER,
        "ListAccounts": _REPORT,
        "GetShares": _REPORT,
        "GetUsage": _REPORT,
        "ListAudit": Rule(Scope.ADMIN),
    },
    "ccs.v1.TaskService": {
        "ListSeats": _PRIVATE,
        "RunTasks": _PRIVATE,
        "ControlTasks": _PRIVATE,
        "InspectNodes": _REPORT,
    },
    # The campaign service checks the ownership of campaigns itself.
    "ccs.v1.CampaignService": {
        "CreateCampaign": _ASK,
        "AddTasks": _ASK,
        "ChangeCampaign": _ASK,
        "GetCampaign": _LOOK,
        "ListCampaigns": _REPORT,
        "ListTasks": _REPORT,
        "Exchange": _WORK,
        "CheckLease": _WORK,
        "Drive": Rule(Scope.SUBMIT),
    },
}
