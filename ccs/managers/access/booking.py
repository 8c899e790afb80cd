"""The calls of ccs.v1.IslandService that bring terms, which are checked and given an account."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

from ccs.managers.access import checks
from ccs.managers.access.advice import Adviser
from ccs.managers.access.budgets import Budgets
from ccs.managers.access.membership import account_for
from ccs.managers.access.owners import Owners, not_yours
from ccs.managers.access.planning import PlanningLink, unless_error
from ccs.managers.access.records import Records
from ccs.managers.access.retry import submit_again
from ccs.managers.access.series import starts_of
from ccs.model.access import Caller
from ccs.model.errors import CcsError, InvalidInput, Unreachable
from ccs.model.limits import MAX_ARRAY_SIZE, MAX_PAGE_SIZE
from ccs.model.machine import Island
from ccs.rpc.convert import terms_from_proto
from ccs.rpc.errors import error_to_proto
from ccs.rpc.internal.planning_pb2 import Reply, UserCall
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.request_pb2 import Terms
from ccs.store.access.accounts import Accounts
from ccs.store.reader import Reader

_TOKEN = b"CCS_TOKEN="
_AT_ONCE = 100
"""Of many submits, so many share a cycle. Other calls get their turn in between."""


class BookingCalls:
    def __init__(
        self,
        island: Island,
        store: Reader,
        records: Records,
        planning: PlanningLink,
        owners: Owners,
        accounts: Accounts,
        budgets: Budgets,
        adviser: Adviser,
    ) -> None:
        self._store = store
        self._records = records
        self._planning = planning
        self._owners = owners
        self._accounts = accounts
        self._budgets = budgets
        self._adviser = adviser
        self.configure(island)

    def configure(self, island: Island) -> None:
        self._access = island.access
        self._gpus = Counter(
            name
            for node in island.nodes
            for name in (node.partition, *node.also_in)
            for _ in node.gpus
        )

    async def Submit(self, request: pb.SubmitRequest, caller: Caller) -> pb.SubmitResponse:
        reply, receipt = await self._send(self._admit(request, caller)), pb.SubmitResponse()
        await self._fill_in([(reply, receipt)])
        receipt.advice = await self._adviser.on(receipt.record, partial(self._call, caller))
        return receipt

    async def SubmitMany(
        self, request: pb.SubmitManyRequest, caller: Caller
    ) -> pb.SubmitManyResponse:
        submits, response = request.submits[:], pb.SubmitManyResponse()
        _check_number(submits)
        together: list[tuple[UserCall, pb.SubmitOutcome]] = []
        for submit in submits:
            outcome = response.outcomes.add()
            try:
                call = self._admit(submit, caller)
            except CcsError as error:
                _fail(outcome, error)
            else:
                if self._budgets.may_cost(call) or _searches(submit.terms):
                    await self._submit_together(together)
                    await self._submit_alone(call, outcome)
                else:
                    together.append((call, outcome))
            if len(response.outcomes) % _AT_ONCE == 0:
                await self._submit_together(together)
        await self._submit_together(together)
        return response

    async def Retry(self, request: pb.RetryRequest, caller: Caller) -> pb.RetryResponse:
        submit = submit_again(
            self._store, self._records.resolve(request.target), request.only_failed
        )
        submit.idempotency_key = request.idempotency_key
        if not caller.operates:
            submit.terms.priority = 0  # An operator gave it to that run.
        return pb.RetryResponse(record=(await self.Submit(submit, caller)).record)

    async def ListLosses(
        self, request: pb.ListLossesRequest, caller: Caller
    ) -> pb.ListLossesResponse:
        call = self._admit(request.submit, caller)
        reply = await self._call(caller, UserCall(rehearse=call.submit, starts=call.starts))
        for loss in reply.losses:
            loss.record.CopyFrom(self._records.get(loss.record.id))
        return pb.ListLossesResponse(losses=reply.losses)

    async def ListOffers(
        self, request: pb.ListOffersRequest, caller: Caller
    ) -> pb.ListOffersResponse:
        terms_from_proto(request.terms)
        self._charge(request.terms, caller.user)
        self._check_parents(request.terms)
        return pb.ListOffersResponse(
            offers=(await self._call(caller, UserCall(offers=request))).offers
        )

    async def Alter(self, request: pb.AlterRequest, caller: Caller) -> pb.AlterResponse:
        checks.check_alter(request)
        owner = self._owners.of(request.target.id) or caller.user
        if "mail" in request.update_mask.paths and owner != caller.user:
            raise not_yours(request.target.id, owner, operators_may=False)
        if "account" in request.update_mask.paths:
            self._charge(request.terms, owner)
        self._check_parents(request.terms)
        request.target.CopyFrom(pb.Target(id=self._records.resolve(request.target)))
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
        """Fills in their outcomes, and empties the list."""
        replies, made = await self._planning.call_together([call for call, _ in together]), []
        for (_, outcome), reply in zip(together, replies, strict=True):
            try:
                made.append((unless_error(reply), outcome.receipt))
            except CcsError as error:
                _fail(outcome, error)
        together.clear()
        await self._fill_in(made)

    async def _fill_in(self, made: Sequence[tuple[Reply, pb.SubmitResponse]]) -> None:
        """A failure here must end the call: as an outcome, it would say that nothing was made."""
        new = await self._records.new_rows([reply.id for reply, _ in made if not reply.repeated])
        now = int(time.time())
        for reply, receipt in made:
            record = receipt.record
            if row := new.pop(reply.id, None):
                self._records.fill(record, row, now, new=True)
            else:
                record.CopyFrom(self._records.get(reply.id))
            receipt.repeated = reply.repeated
            receipt.partition_gpus = self._gpus[record.terms.demand.partition]

    def _admit(self, submit: pb.SubmitRequest, caller: Caller) -> UserCall:
        """Check and complete a submit."""
        submit.terms.interactive = submit.command.attached
        checks.check_submit(submit)
        self._check_parents(submit.terms)
        if not submit.terms.maintenance:
            self._charge(submit.terms, caller.user)
        # A job has its user's identity, and must not inherit a portal's.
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
        """The engine forgets what has ended, so it cannot tell that from what never was."""
        inside = [terms.inside] if terms.HasField("inside") else []
        for id in terms.after[:] + terms.after_any[:] + inside:
            self._records.resolve(pb.Target(id=id))


def _check_number(submits: Sequence[pb.SubmitRequest]) -> None:
    if len(submits) > MAX_PAGE_SIZE:
        raise InvalidInput(f"One call may have at most {MAX_PAGE_SIZE:,} submits.")
    if sum(max(len(it.array.indices), it.series.count, 1) for it in submits) > MAX_ARRAY_SIZE:
        raise InvalidInput(f"The submits of one call may make at most {MAX_ARRAY_SIZE:,} requests.")


def _searches(terms: Terms) -> bool:
    """What must fit at a certain time costs the planner too much to do a hundred in one cycle."""
    return terms.HasField("at") or terms.HasField("deadline")


def _fail(outcome: pb.SubmitOutcome, error: CcsError) -> None:
    if isinstance(error, Unreachable):  # Nobody knows what became of it, so all are sent again.
        raise error
    outcome.error.CopyFrom(error_to_proto(error))
