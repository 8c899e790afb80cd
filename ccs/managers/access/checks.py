"""Refuses calls that are invalid or exceed a limit, before they cost the planner anything."""

from collections.abc import Collection, Sized

from ccs.model import limits
from ccs.model.errors import InvalidInput
from ccs.model.notation import format_duration
from ccs.model.terms import Kind
from ccs.rpc.command_checks import check_command, check_terminal
from ccs.rpc.convert import array_from_proto, terms_from_proto
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.request_pb2 import Demand, Terminal, Terms

_PATHS = {field.name for field in Terms.DESCRIPTOR.fields} | {
    f"demand.{field.name}" for field in Demand.DESCRIPTOR.fields
}
_MAX_INPUT_BYTES = 64 * 1024
_MAX_PEOPLE = 1_000


def check_submit(submit: pb.SubmitRequest) -> None:
    terms = terms_from_proto(submit.terms)
    if terms.users or terms.accounts:
        check_people([*terms.users, *terms.accounts])
    if len(submit.idempotency_key) > limits.MAX_NAME_LENGTH:
        raise InvalidInput(f"--key may have at most {limits.MAX_NAME_LENGTH} characters.")
    if submit.HasField("array"):
        array_from_proto(submit.array)
        if submit.command.attached:
            raise InvalidInput("An array cannot be attached. Use `ccs submit` for it.")
    can_recur = terms.kind is Kind.RESERVATION and terms.at and not submit.HasField("array")
    if submit.HasField("series") and not can_recur:
        raise InvalidInput("Only a single reservation with --at can recur.")
    if submit.force and not (terms.maintenance and terms.at is not None):
        raise InvalidInput("--force is only for a maintenance window with --at.")
    if terms.kind is Kind.JOB:
        check_command(submit.command)
    elif submit.command.ListFields():
        raise InvalidInput("A reservation has no command. Submit jobs into it with --in.")


def check_alter(alter: pb.AlterRequest) -> None:
    if not alter.update_mask.paths:
        raise InvalidInput("Name something to alter, such as --time or --nodes.")
    if unknown := set(alter.update_mask.paths) - _PATHS:
        raise InvalidInput(f"{min(unknown)[:80]!r} is not among the terms that can be altered.")
    # The engine checks the rest, and refuses unalterable terms, since it knows the present ones.
    check_ids([*alter.terms.after, *alter.terms.after_any, *alter.terms.after_failure])
    check_people([*alter.terms.users, *alter.terms.accounts])


def check_extend(extend: pb.ExtendRequest) -> None:
    if not 1 <= extend.duration.seconds <= limits.MAX_DURATION:
        longest = format_duration(limits.MAX_DURATION)
        raise InvalidInput(f"The time limit in all must be from 1s to {longest}.")


def check_resize(resize: pb.ResizeRequest) -> None:
    if not (resize.HasField("nodes") or resize.drop):
        raise InvalidInput("Say how many nodes it is to have, or which to give back.")
    if resize.HasField("nodes") and not 1 <= resize.nodes <= limits.MAX_HOSTS:
        raise InvalidInput(
            f"--nodes must be from 1 to {limits.MAX_HOSTS:,}. To give all back, use `ccs cancel`."
        )


def check_filters(listing: pb.ListRecordsRequest) -> None:
    """The filters of a listing are bounded, since each adds to the cost of its query."""
    check_ids(listing.ids)
    length = sum(len(key) + len(value) for key, value in listing.labels.items())
    if len(listing.labels) > limits.MAX_LABELS or length > limits.MAX_LABELS_LENGTH:
        raise InvalidInput(
            f"No request has more than {limits.MAX_LABELS} labels, or "
            f"{limits.MAX_LABELS_LENGTH:,} characters in them."
        )
    if len(listing.name) > limits.MAX_NAME_LENGTH:
        raise InvalidInput(f"No request has a name of over {limits.MAX_NAME_LENGTH} characters.")


def check_ids(ids: Sized) -> None:
    if len(ids) > limits.MAX_PAGE_SIZE:
        raise InvalidInput(f"One call may name at most {limits.MAX_PAGE_SIZE:,} ids.")


def check_name(what: str, name: str) -> None:
    if not (0 < len(name) <= limits.MAX_NAME_LENGTH and name.isprintable()):
        raise InvalidInput(f"{what} has from 1 to {limits.MAX_NAME_LENGTH} printable characters.")


def check_word(what: str, word: str) -> None:
    check_name(what, word)
    if set(word) & set(" ,:"):
        raise InvalidInput(f"{what} is one word, without spaces, commas or colons.")


def check_people(people: Collection[str]) -> None:
    if len(people) > _MAX_PEOPLE:
        raise InvalidInput(f"A list may name {_MAX_PEOPLE:,} users. Name their group, as @group.")
    for name in people:
        check_word("The name of a user or @group", name)


def check_input(data: bytes, offset: int, terminal: Terminal) -> None:
    if len(data) > _MAX_INPUT_BYTES or offset < 0:
        raise InvalidInput("Input goes in pieces of at most 64 KiB, at an offset from 0.")
    check_terminal(terminal)


def page(size: int, token: str) -> tuple[int, int]:
    """Return the size of a page, and the position after which it begins."""
    if size < 0:
        raise InvalidInput("page_size cannot be negative.")
    if token and not (token.isascii() and token.isdecimal() and len(token) < 18):
        raise InvalidInput("The page token is not one that this island gave out.")
    return min(size or limits.MAX_PAGE_SIZE, limits.MAX_PAGE_SIZE), int(token or 0)
