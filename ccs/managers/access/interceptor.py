"""Authenticates, rate-limits, authorizes and audits every public call."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import grpc
from google.protobuf.descriptor import FileDescriptor, MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from ccs.managers.access.audit_details import in_words
from ccs.managers.access.authentication import Authenticator, Credential
from ccs.managers.access.ownership import not_yours, redact
from ccs.managers.access.permissions import RULES, Rule, Whose
from ccs.managers.access.rate_limit import RateLimiter
from ccs.model.access import SCOPES_OF, Caller, Role, Scope
from ccs.model.errors import CcsError, Denied, InvalidInput, NotFound
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.rpc.errors import abort
from ccs.store.access.audit import DONE, AuditTrail
from ccs.store.reader import Reader

_Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_RECHECK_SECONDS = 1
_TAKING_RESOURCES = frozenset(
    {"Submit", "SubmitMany", "Retry", "Release", "Alter", "Extend", "Resize", "CreateCampaign"}
)
_UNIDENTIFIED = ":"
"""All callers who cannot be identified share the rate limit of this one user."""
_UNIDENTIFIED_SECONDS = 0.005


class _Arrival(NamedTuple):
    credential: Credential
    caller: Caller
    client: Hashable
    at: float

    def caller_now(self) -> Caller:
        """Return the caller's current rights. A token can be revoked while its call waits."""
        return self.credential() if time.monotonic() - self.at > _RECHECK_SECONDS else self.caller


class Interceptor:
    def __init__(
        self,
        server: grpc.aio.Server,
        authenticator: Authenticator,
        store: Reader,
        trail: AuditTrail,
    ) -> None:
        self.services: list[str] = []
        self._server = server
        self._authenticator = authenticator
        self._store = store
        self._trail = trail
        self._limiter = RateLimiter()

    def serve(self, proto: FileDescriptor, *servicers: Any) -> None:
        """Each call is a method of one of `servicers`, which takes the request and the `Caller`."""
        [service] = proto.services_by_name.values()
        self.services.append(service.full_name)
        rules = RULES.get(service.full_name, {})
        handlers = {}
        for method in service.methods:
            found = (getattr(it, method.name) for it in servicers if hasattr(it, method.name))
            handlers[method.name] = self._handler(method, rules.get(method.name), next(found, None))
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )

    def _handler(self, method: MethodDescriptor, rule: Rule | None, work: Any) -> Any:
        """Take requests as streams of bytes. With a normal handler, gRPC would read a request
        before its caller is known, and answer UNKNOWN if it cannot parse the request.
        """
        assert not method.client_streaming
        kind, name = GetMessageClass(method.input_type), method.name
        rule = rule if work else None

        async def answer(request: Any, arrival: _Arrival) -> bytes:
            caller = arrival.caller_now()
            with self._admitted(name, rule, caller, request):
                response = await work(request, caller)
            if hasattr(response, "outcomes"):
                self._audit_denials(caller, name, response)
            return self._serialized_for(caller, response)

        async def call(_: object, context: _Context) -> bytes:
            arrival = await self._arrive(context)
            share, client = self._limiter.of(arrival.caller.user), arrival.client
            with share.opened():
                data, seconds = await _read(context)
                with share.holding(len(data)):
                    await share.turn(client, seconds)
                    request = _parsed(kind, data)
                    lane = rule.lane_of(request) if rule else None
                    return await share.carry_out(lane, client, partial(answer, request, arrival))

        async def next_of(responses: AsyncIterator[Message], caller: Caller) -> bytes | None:
            response = await anext(responses, None)
            return None if response is None else self._serialized_for(caller, response)

        async def stream(_: object, context: _Context) -> None:
            arrival = await self._arrive(context)
            share, client = self._limiter.of(arrival.caller.user), arrival.client
            async with contextlib.AsyncExitStack() as stack:
                stack.enter_context(share.opened(is_stream=True))
                data, seconds = await _read(context)
                stack.enter_context(share.holding(len(data)))
                await share.turn(client, seconds)
                request, caller = _parsed(kind, data), arrival.caller_now()
                stack.enter_context(self._admitted(name, rule, caller, request))
                if caller.token or caller.host:
                    handler = asyncio.current_task()
                    watch = _end_when_revoked(arrival.credential, caller, context, handler)
                    stack.callback(asyncio.create_task(watch).cancel)
                responses = work(request, caller)
                stack.push_async_callback(responses.aclose)
                while (out := await share.metered(next_of(responses, caller), client)) is not None:
                    with share.holding(len(out)):
                        await context.write(out)  # This waits until the client has room.
                    await share.turn(client)

        if method.server_streaming:
            return grpc.stream_stream_rpc_method_handler(stream)
        return grpc.stream_unary_rpc_method_handler(call)

    async def _arrive(self, context: _Context) -> _Arrival:
        peer = context.peer()
        metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
        client = peer, metadata.get("user-agent")
        try:
            credential = self._authenticator.credential(peer, metadata)
            return _Arrival(credential, credential(), client, time.monotonic())
        except Denied:
            share = self._limiter.of(_UNIDENTIFIED)
            with share.opened():
                await share.turn(client)
            share.charge(_UNIDENTIFIED_SECONDS)
            raise

    def _serialized_for(self, caller: Caller, response: Message) -> bytes:
        redact(response, caller, self._store)
        return response.SerializeToString()

    @contextlib.contextmanager
    def _admitted(
        self, action: str, rule: Rule | None, caller: Caller, request: Any
    ) -> Iterator[None]:
        if rule is None:
            raise Denied(f"Nobody may call {action}.")
        occasion = None
        try:
            if self._authenticator.is_in_doubt(caller.user) and (
                action in _TAKING_RESOURCES or rule.scope not in SCOPES_OF[Role.USER]
            ):
                raise Denied(
                    "The island was restored from a backup. This must wait until its owner has "
                    "checked the accounts and roles, and run `ccs admin readmit --rights`."
                )
            if (occasion := self._authorize(rule, caller, request)) is None:
                yield
            else:
                with self._audited(caller, action, occasion, request):
                    yield
        except Denied as denial:
            if occasion is None:
                self._trail.add_denial(int(time.time()), caller, action, str(denial))
            raise

    def _authorize(self, rule: Rule, caller: Caller, request: Any) -> str | None:
        """Raise Denied, or return the prefix of the call's audit entry, or None for no entry."""
        if caller.campaign is not None:
            if not (rule.workers and request.campaign == caller.campaign):
                raise Denied(f"This token is only for the workers of campaign {caller.campaign}.")
            return None
        self._require(rule.scope, caller, "This")
        option = rule.for_operators(request) if rule.for_operators else None
        if option:
            self._require(Scope.OPERATE, caller, option)
        others = set() if rule.whose is Whose.ANYONES else self._others(rule, caller, request)
        if others:
            return f"for {', '.join(sorted(others))}: "
        return "" if option or rule.audited else None

    def _others(self, rule: Rule, caller: Caller, request: Any) -> set[str]:
        """Return the other users whose requests an operator is about to change."""
        operators_may = rule.whose is Whose.OWN_UNLESS_OPERATOR
        if hasattr(request, "targets"):  # The servicer refuses each target separately.
            ids = (
                {target.id for target in request.targets[:MAX_PAGE_SIZE]} if caller.operates else ()
            )
            return {owner for id in ids if (owner := self._store.owner(id))} - {caller.user}
        id = request.target.id
        if (owner := self._store.owner(id)) is None:
            raise NotFound(f"There is no request {id}. `ccs ls --all` lists all.")
        if owner != caller.user and not (operators_may and caller.operates):
            raise not_yours(id, owner, operators_may=operators_may)
        return {owner} - {caller.user}

    def _audit_denials(self, caller: Caller, action: str, response: Any) -> None:
        """Audit the first denial within a batch call, which succeeds as a whole."""
        for outcome in response.outcomes:
            if outcome.error.code == grpc.StatusCode.PERMISSION_DENIED.value[0]:
                self._trail.add_denial(int(time.time()), caller, action, outcome.error.message)
                return

    def _require(self, scope: Scope, caller: Caller, what: str) -> None:
        if scope in caller.scopes:
            return
        if scope not in SCOPES_OF[self._authenticator.role_of(caller.user)]:
            role = next(role for role in Role if scope in SCOPES_OF[role])
            raise Denied(f"{what} is for {role}s, and {caller.user} is not one.")
        if caller.host:
            raise Denied(
                f"{what} is not allowed to {caller.user} from {caller.host}. Work on the head, or "
                "have this host added to admin_hosts in the config's [access]."
            )
        raise Denied(f"{what} needs a token with the scope {scope}, in its own user's name.")

    @contextlib.contextmanager
    def _audited(self, caller: Caller, action: str, occasion: str, request: Any) -> Iterator[None]:
        """Write the audit entry first, so that what cannot be recorded is not done."""
        details = occasion + in_words(request)
        id = self._trail.add(int(time.time()), caller.user, caller.via, action, details)
        outcome = None
        try:
            yield
            outcome = DONE
        except CcsError as error:
            outcome = str(error)
            raise
        finally:
            if outcome:
                with contextlib.suppress(CcsError):
                    self._trail.conclude(id, outcome)


async def _end_when_revoked(
    credential: Credential, caller: Caller, context: _Context, handler: asyncio.Task[Any] | None
) -> None:
    """End a stream whose token or host was revoked, or whose caller has lost a right."""
    try:
        while credential().scopes >= caller.scopes:
            await asyncio.sleep(_RECHECK_SECONDS)
        raise Denied("Your rights have changed. Try again.")
    except CcsError as error:
        with contextlib.suppress(grpc.aio.BaseError, TimeoutError):
            async with asyncio.timeout(_RECHECK_SECONDS):  # The client may have stopped reading.
                await abort(context, error)
        assert handler is not None
        handler.cancel()


async def _read(context: _Context) -> tuple[bytes, float]:
    """Read the request, and time the read as an estimate of what a call costs in gRPC."""
    began = time.monotonic()
    if not isinstance(data := await context.read(), bytes):
        raise InvalidInput("The call came without a request.")
    return data, time.monotonic() - began


def _parsed(kind: type[Message], data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(
            f"This is no {kind.DESCRIPTOR.full_name}, or has text that is not UTF-8."
        ) from None
