"""The calls of ccs.v1.IslandService that carry terms, which are checked and given an account."""

import secrets
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

from ccs.managers.access import checks
from ccs.managers.access.budgets import Budgets
from ccs.managers.access.job_account import account_for
from ccs.managers.access.limit_advice import Adviser
from ccs.managers.access.ownership import not_yours
from ccs.managers.access.permissions import needs_search
from ccs.managers.access.planning_link import PlanningLink, unless_error
from ccs.managers.access.records import Records
from ccs.managers.access.recurring import starts_of
from ccs.managers.access.retry import retry_of
from ccs.managers.access.usable_nodes import UsableNodes
from ccs.model.access import Caller
from ccs.model.errors import CcsError, InvalidInput, Refused, Unreachable
from ccs.model.limits import MAX_ARRAY_SIZE, MAX_PAGE_SIZE
from ccs.model.machine import Island
from ccs.rpc.convert import terms_from_proto
from ccs.rpc.errors import error_to_proto
from ccs.rpc.internal.planning_pb2 import Reply, UserCall
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.request_pb2 import KIND_RESERVATION, Terms
from ccs.store.access.accounts import Accounts
from ccs.store.reader import Reader

_TOKEN = b"CCS_TOKEN="
_NO_MAIL = "This island sends no mail, so nobody will be told. Its config has no [mail] table."
_NO_CLASSES = "--qos is only recorded, since this island has no classes of service."
_AT_ONCE = 100
"""The most submits of one call that share a cycle. Other calls get their turn in between."""


class BookingCalls:
    def __init__(
        self,
        island: Island,
        store: Reader,
        records: Records,
        planning: PlanningLink,
        accounts: Accounts,
        budgets: Budgets,
        adviser: Adviser,
        usable_nodes: UsableNodes,
    ) -> None:
        self._store = store
        self._records = records
        self._planning = planning
        self._accounts = accounts
        self._budgets = budgets
        self._adviser = adviser
        self._usable_nodes = usable_nodes
        self.configure(island)

    def configure(self, island: Island) -> None:
        self._access = island.access
        self._has_classes = bool(island.qos)
        self._operations = island.operations
        self._gpus = Counter(
            name
            for node in island.nodes
            for name in (node.partition, *node.also_in)
            for _ in node.gpus
        )

    async def Submit(self, request: pb.SubmitRequest, caller: Caller) -> pb.SubmitResponse:
        await self._usable_nodes.refresh(caller.user)
        reply, receipt = await self._send(self._admit(request, caller)), pb.SubmitResponse()
        await self._fill_in([(reply, receipt)])
        receipt.advice = await self._adviser.on(receipt.record, partial(self._call, caller))
        return receipt

    async def SubmitMany(
        self, request: pb.SubmitManyRequest, caller: Caller
    ) -> pb.SubmitManyResponse:
        submits, response = request.submits[:], pb.SubmitManyResponse()
        _check_number(submits)
        await self._usable_nodes.refresh(caller.user)
        together: list[tuple[UserCall, pb.SubmitOutcome]] = []
        for submit in submits:
            outcome = response.outcomes.add()
            try:
                call = self._admit(submit, caller)
            except CcsError as error:
                _fail(outcome, error)
            else:
                if self._budgets.may_cost(call) or needs_search(submit.terms):
                    await self._submit_together(together)
                    await self._submit_alone(call, outcome)
                else:
                    together.append((call, outcome))
            if len(response.outcomes) % _AT_ONCE == 0:
                await self._submit_together(together)
        await self._submit_together(together)
        return response

    async def Retry(self, request: pb.RetryRequest, caller: Caller) -> pb.RetryResponse:
        key = request.idempotency_key
        if key and (made := self._store.submitted_with(caller.user, key)):
            return pb.RetryResponse(record=self._records.get(made))
        retry = retry_of(self._store, self._records.resolve(request.target), request.only_failed)
        retry.submit.idempotency_key = key
        if request.HasField("sealed"):
            retry.submit.command.sealed.CopyFrom(request.sealed)
        if not caller.operates:
            retry.submit.terms.priority = 0  # An operator granted it for that run only.
        await self._usable_nodes.refresh(caller.user)
        call = self._admit(retry.submit, caller)
        call.retry_of = retry.first_submission
        call.submit.command.earlier_label = retry.earlier_label
        receipt = pb.SubmitResponse()
        await self._fill_in([(await self._send(call), receipt)])
        return pb.RetryResponse(record=receipt.record)

    async def ListLosses(
        self, request: pb.ListLossesRequest, caller: Caller
    ) -> pb.ListLossesResponse:
        starts: Sequence[int] = ()
        if len(request.ListFields()) != 1:
            raise InvalidInput(
                "Ask about one change: a submit, drain, withdraw, extend or expedite."
            )
        if request.HasField("submit"):
            starts = self._admit(request.submit, caller).starts
        checks.check_ids(targets := list(request.withdraw.targets))
        if request.HasField("extend"):
            checks.check_extend(request.extend)
            targets.append(request.extend.target)
        if request.HasField("expedite"):
            targets.append(request.expedite.target)
        for target in targets:
            self._records.use_plain_id(target)
        reply = await self._call(caller, UserCall(list_losses=request, starts=starts))
        for loss in reply.losses:
            loss.record.CopyFrom(self._records.get(loss.record.id))
        return pb.ListLossesResponse(losses=reply.losses)

    async def ListOffers(
        self, request: pb.ListOffersRequest, caller: Caller
    ) -> pb.ListOffersResponse:
        terms_from_proto(request.terms)
        self._charge(request.terms, caller.user)
        self._check_parents(request.terms)
        if request.terms.kind != KIND_RESERVATION:
            await self._usable_nodes.refresh(caller.user)
            self._usable_nodes.restrict(request.terms.demand, caller.user)
        return pb.ListOffersResponse(
            offers=(await self._call(caller, UserCall(offers=request))).offers
        )

    async def Alter(self, request: pb.AlterRequest, caller: Caller) -> pb.AlterResponse:
        checks.check_alter(request)
        owner = self._store.owner(request.target.id) or caller.user
        if "mail" in request.update_mask.paths and owner != caller.user:
            raise not_yours(request.target.id, owner, operators_may=False)
        if {"notify", "mail"} & {*request.update_mask.paths} and self._lacks_mail(request.terms):
            raise Refused(_NO_MAIL)
        if "account" in request.update_mask.paths:
            self._charge(request.terms, owner)
        self._check_parents(request.terms)
        self._records.use_plain_id(request.target)
        reply = await self._call(caller, UserCall(alter=request))
        return pb.AlterResponse(record=self._records.get(reply.id))

    async def _call(self, caller: Caller, call: UserCall) -> Reply:
        call.user = caller.user
        return await self._send(call)

    async def _send(self, call: UserCall) -> Reply:
        return await self._budgets.within(call, self._planning.call)

    async def _submit_alone(self, call: UserCall, outcome: pb.SubmitOutcome) -> None:
        try:
            reply = await self._send(call)
        except CcsError as error:
            _fail(outcome, error)
        else:
            await self._fill_in([(reply, outcome.receipt)])

    async def _submit_together(self, together: list[tuple[UserCall, pb.SubmitOutcome]]) -> None:
        """Send the submits as one batch, fill in their outcomes, and empty the list."""
        replies, made = await self._planning.call_together([call for call, _ in together]), []
        for (_, outcome), reply in zip(together, replies, strict=True):
            try:
                made.append((unless_error(reply), outcome.receipt))
            except CcsError as error:
                _fail(outcome, error)
        together.clear()
        await self._fill_in(made)

    async def _fill_in(self, made: Sequence[tuple[Reply, pb.SubmitResponse]]) -> None:
        """Fill in receipts. Errors end the call: as outcomes they would deny a made submit."""
        new = await self._records.new_rows([reply.id for reply, _ in made if not reply.repeated])
        now = int(time.time())
        for reply, receipt in made:
            record = receipt.record
            if row := new.pop(reply.id, None):
                self._records.fill(record, row, now, new=True)
            else:
                record.CopyFrom(self._records.get(reply.id))
            receipt.repeated, receipt.waits_longer_if = reply.repeated, reply.waits_longer_if
            receipt.partition_gpus = self._gpus[record.terms.demand.partition]
            if self._lacks_mail(record.terms):
                receipt.warnings.append(_NO_MAIL)
            if record.terms.qos and not self._has_classes:
                receipt.warnings.append(_NO_CLASSES)

    def _lacks_mail(self, terms: Terms) -> bool:
        """Tell whether the terms ask for notices that nothing would deliver."""
        if self._operations.mail or not (terms.notify or terms.mail):
            return False
        hook = self._operations.hook  # A site may send its mail through the hook.
        return not (hook and hook.on.issuperset(terms.notify))

    def _admit(self, submit: pb.SubmitRequest, caller: Caller) -> UserCall:
        """Check and complete a submit."""
        submit.terms.interactive = submit.command.attached
        checks.check_submit(submit)
        if submit.command.directory:
            submit.command.nonce, submit.command.earlier_label = secrets.token_hex(3), ""
        self._check_parents(submit.terms)
        if not submit.terms.maintenance:
            self._charge(submit.terms, caller.user)
        if submit.terms.kind != KIND_RESERVATION:
            self._usable_nodes.restrict(
                submit.terms.demand, caller.user, submit.command.sealed.key_id
            )
        # A job runs with its user's identity, and must not inherit a portal's token.
        if _TOKEN in submit.command.SerializeToString():
            environment = submit.command.environment
            environment[:] = [entry for entry in environment if not entry.startswith(_TOKEN)]
        recurs = submit.HasField("series")
        starts = starts_of(submit.series, submit.terms.at.seconds) if recurs else None
        return UserCall(user=caller.user, submit=submit, starts=starts)

    def _charge(self, terms: Terms, user: str) -> None:
        if account := account_for(user, terms.account, self._accounts, self._access):
            terms.account = account
        else:
            terms.ClearField("account")

    def _check_parents(self, terms: Terms) -> None:
        """Refuse unknown parents here: the engine cannot tell them from ended ones."""
        inside = [terms.inside] if terms.HasField("inside") else []
        for id in (*terms.after, *terms.after_any, *terms.after_failure, *inside):
            self._records.resolve(pb.Target(id=id))


def _check_number(submits: Sequence[pb.SubmitRequest]) -> None:
    if len(submits) > MAX_PAGE_SIZE:
        raise InvalidInput(f"One call may have at most {MAX_PAGE_SIZE:,} submits.")
    if sum(max(len(it.array.indices), it.series.count, 1) for it in submits) > MAX_ARRAY_SIZE:
        raise InvalidInput(f"The submits of one call may make at most {MAX_ARRAY_SIZE:,} requests.")


def _fail(outcome: pb.SubmitOutcome, error: CcsError) -> None:
    if isinstance(error, Unreachable):  # The result is unknown, so the client must resend all.
        raise error
    outcome.error.CopyFrom(error_to_proto(error))
