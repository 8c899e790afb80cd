"""Who may make each call of ccs.v1. A call that is not in this table is refused."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Final

from ccs.model.access import Scope
from ccs.rpc.v1 import island_pb2 as pb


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
    """Names what in a call takes an operator, if anything does."""
    workers: bool = False
    """A token for the call's `campaign` will do, in place of the scope."""
    audited: bool = False
    """Always. Any call is audited if it takes an operator to make it as it is."""


def _in_submit(submit: pb.SubmitRequest) -> str | None:
    if submit.force:
        return "--force"
    if submit.terms.maintenance:
        return "Maintenance"
    return "--priority" if submit.terms.priority else None


def _in_alter(alter: pb.AlterRequest) -> str | None:
    return "--priority" if "priority" in alter.update_mask.paths else None


_LOOK = Rule(Scope.READ)
_ASK = Rule(Scope.SUBMIT)
_CHANGE = Rule(Scope.SUBMIT, Whose.OWN_UNLESS_OPERATOR)
_PRIVATE = Rule(Scope.SUBMIT, Whose.OWN)
_WORK = Rule(Scope.SUBMIT, workers=True)
_OPERATE = Rule(Scope.OPERATE, audited=True)
_ADMINISTER = Rule(Scope.ADMIN, audited=True)

RULES: Final[dict[str, dict[str, Rule]]] = {
    "ccs.v1.IslandService": {
        "Submit": Rule(Scope.SUBMIT, for_operators=_in_submit),
        "ListOffers": _LOOK,
        "GetRecord": _LOOK,
        "ListRecords": _LOOK,
        "Explain": _LOOK,
        "Cancel": _CHANGE,
        "Hold": _CHANGE,
        "Withdraw": _CHANGE,
        "Release": _CHANGE,
        "Alter": Rule(Scope.SUBMIT, Whose.OWN_UNLESS_OPERATOR, _in_alter),
        "Retry": _PRIVATE,
        "Requeue": _CHANGE,
        "Signal": _CHANGE,
        "Confirm": _CHANGE,
        "Extend": _CHANGE,
        "Resize": _CHANGE,
        "Rehearse": Rule(Scope.OPERATE),
        "DrainNodes": _OPERATE,
        "ResumeNodes": _OPERATE,
        "WatchEvents": _LOOK,
        "ReadOutput": Rule(Scope.READ, Whose.OWN),
        "WriteInput": _PRIVATE,
        "GetPlan": _LOOK,
        "ListNodes": _LOOK,
        "GetIsland": _LOOK,
    },
    "ccs.v1.AccessService": {
        "WhoAmI": _LOOK,
        "CreateToken": Rule(Scope.TOKENS),  # It makes its own entry, with the token's id.
        "ListTokens": Rule(Scope.TOKENS),
        "RevokeToken": Rule(Scope.TOKENS, audited=True),
        "SetAccount": _ADMINISTER,
        "DeleteAccount": _ADMINISTER,
        "ListAccounts": _LOOK,
        "GetUsage": _LOOK,
        "ListAudit": Rule(Scope.ADMIN),
    },
    "ccs.v1.TaskService": {
        "ListSeats": _PRIVATE,
        "RunTasks": _PRIVATE,
        "ControlTasks": _PRIVATE,
        "InspectNodes": _LOOK,
    },
    # The campaign service knows whose a campaign is, and checks that itself.
    "ccs.v1.CampaignService": {
        "CreateCampaign": _ASK,
        "AddTasks": _ASK,
        "ChangeCampaign": _ASK,
        "GetCampaign": _LOOK,
        "ListCampaigns": _LOOK,
        "ListTasks": _LOOK,
        "Exchange": _WORK,
        "CheckLease": _WORK,
        "Drive": _ASK,
    },
}
