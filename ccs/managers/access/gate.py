"""Every public call passes here: it is authenticated, held against its rule, and audited."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeAlias

import grpc
from google.protobuf.descriptor import FileDescriptor, MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from ccs.managers.access.authentication import Authenticator, Credential
from ccs.managers.access.details import in_words
from ccs.managers.access.owners import Owners, not_yours
from ccs.managers.access.rules import RULES, Rule, Whose
from ccs.model.access import SCOPES_OF, Caller, Role, Scope
from ccs.model.errors import CcsError, Denied, InvalidInput, NotFound
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.rpc.errors import abort
from ccs.store.access.audit import DONE, Trail

_Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_RECHECK_SECONDS = 1
_HANDLERS: dict[tuple[bool, bool], Callable[..., Any]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


class Gate:
    def __init__(
        self, server: grpc.aio.Server, authenticator: Authenticator, owners: Owners, trail: Trail
    ) -> None:
        self.services: list[str] = []
        self._server = server
        self._authenticator = authenticator
        self._owners = owners
        self._trail = trail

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
        @contextlib.asynccontextmanager
        async def admitted(request: Any, context: _Context) -> AsyncIterator[tuple[Any, Caller]]:
            metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
            credential = self._authenticator.credential(context.peer(), metadata)
            caller, first = credential(), request
            if rule is None or work is None:
                raise Denied(f"Nobody may call {method.name}.")
            if method.client_streaming:
                request = aiter(request)
                if (first := await anext(request, None)) is None:
                    raise InvalidInput(f"{method.name} needs at least one message.")
                request = _chained(first, request)
            occasion = None
            try:
                with contextlib.ExitStack() as stack:
                    if (occasion := self._authorize(rule, caller, first)) is not None:
                        stack.enter_context(self._audited(caller, method.name, occasion, first))
                    is_stream = method.client_streaming or method.server_streaming
                    if is_stream and (caller.token or caller.host):
                        watch = _end_when_void(credential, caller, context, asyncio.current_task())
                        stack.callback(asyncio.create_task(watch).cancel)
                    yield request, caller
            except Denied as denial:
                if occasion is None:
                    self._trail.add_denial(int(time.time()), caller, method.name, str(denial))
                raise

        async def call(request: Any, context: _Context) -> Any:
            async with admitted(request, context) as (request, caller):
                response = await work(request, caller)
            if hasattr(request, "targets") and not caller.operates:
                self._audit_refusals(caller, method.name, request, response)
            self._owners.veil(response, caller)
            return response

        async def stream(request: Any, context: _Context) -> AsyncIterator[Any]:
            async with (
                admitted(request, context) as (request, caller),
                contextlib.aclosing(work(request, caller)) as responses,
            ):
                async for response in responses:
                    self._owners.veil(response, caller)
                    yield response

        return _HANDLERS[method.client_streaming, method.server_streaming](
            stream if method.server_streaming else call,
            GetMessageClass(method.input_type).FromString,
            GetMessageClass(method.output_type).SerializeToString,
        )

    def _authorize(self, rule: Rule, caller: Caller, request: Any) -> str | None:
        """Raise, or return None unless the call is one for the audit trail."""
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
        """The other users whose requests an operator is about to change."""
        operators_may = rule.whose is Whose.OWN_UNLESS_OPERATOR
        if hasattr(request, "targets"):  # Each gets an answer of its own, so the servicer refuses.
            ids = (
                {target.id for target in request.targets[:MAX_PAGE_SIZE]} if caller.operates else ()
            )
            return {owner for id in ids if (owner := self._owners.of(id))} - {caller.user}
        id = request.target.id
        if (owner := self._owners.of(id)) is None:
            raise NotFound(f"There is no request {id}. `ccs ls --all` lists all.")
        if owner != caller.user and not (operators_may and caller.operates):
            raise not_yours(id, owner, operators_may=operators_may)
        return {owner} - {caller.user}

    def _audit_refusals(self, caller: Caller, action: str, request: Any, response: Any) -> None:
        """A call with several targets succeeds, though some were not the caller's."""
        for target, outcome in zip(request.targets, response.withdrawals, strict=True):
            if outcome.refused and self._owners.of(target.id) != caller.user:
                self._trail.add_denial(int(time.time()), caller, action, outcome.refused)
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
        """The entry comes first: what cannot be recorded is not done."""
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


async def _end_when_void(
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


async def _chained(first: Message, rest: AsyncIterator[Message]) -> AsyncIterator[Message]:
    yield first
    async for message in rest:
        yield message
