"""Calls that say who would lose what by a change, and the one that takes the answer."""

from collections.abc import Iterable

from ccs.client import decode, encode
from ccs.client.calls.base import ISLAND
from ccs.client.calls.change import ChangeCalls
from ccs.client.results import Loss, Record
from ccs.model.errors import CcsError
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.model.states import State
from ccs.parsing.keywords import Duration, Ref, Time, Words, hosts, text
from ccs.rpc.v1 import island_pb2 as api

_UNKNOWN = "Will be cancelled, with all that is in it or needs it. The island cannot name that now."


class LossCalls(ChangeCalls):
    async def losses(self, time: Duration, *, on: Words = (), at: Time) -> list[Loss]:
        """List who would lose what through `maintain` with `force`."""
        windows = encode.maintenance(await self.nodes(), time, on, at, force=True)
        return await self._losses(*(api.ListLossesRequest(submit=window) for window in windows))

    async def drain_losses(self, nodes: Words, reason: str) -> list[Loss]:
        """List who would lose what through `drain` with `now`."""
        order = api.DrainNodesRequest(names=sorted(hosts(nodes)), reason=text(reason), now=True)
        return await self._losses(api.ListLossesRequest(drain=order))

    async def withdraw_losses(self, *requests: Ref, hold: bool = False) -> list[Loss]:
        """List who would lose what through `withdraw`, these requests included."""
        targets = [encode.target(request) for request in requests]
        orders = (
            api.WithdrawRequest(targets=targets[first : first + MAX_PAGE_SIZE], hold=hold)
            for first in range(0, len(targets), MAX_PAGE_SIZE)
        )
        try:
            return await self._losses(*(api.ListLossesRequest(withdraw=order) for order in orders))
        except CcsError as error:
            if hold or type(error) is not CcsError:
                raise
        # While its disk is full, the planner answers no question, but it still takes a cancel.
        return [Loss(await self.get(request), _UNKNOWN, "unknown") for request in requests]

    async def extend_losses(self, request: Ref, by: Duration) -> list[Loss]:
        """List the promise that a waiting request loses if the extension does not fit its slot."""
        extension, record = await self._extension(request, by), await self.get(request)
        if record.state is State.RUNNING or record.promised_start is None:
            return []
        return await self._losses(api.ListLossesRequest(extend=extension))

    async def expedite_losses(self, job: Ref) -> list[Loss]:
        """List who would lose what through `expedite`."""
        order = api.ExpediteRequest(target=encode.target(job))
        return await self._losses(api.ListLossesRequest(expedite=order))

    async def expedite(self, job: Ref, accept: Iterable[Loss] = ()) -> Record:
        """For operators: start a waiting job now. It is refused if it costs more than `accept`."""
        ids = [loss.record.id for loss in accept]
        order = api.ExpediteRequest(target=encode.target(job), accepted_losses=ids)
        return await self._change(ISLAND.Expedite, order, repeatable=False)

    async def _losses(self, *questions: api.ListLossesRequest) -> list[Loss]:
        losses: list[Loss] = []
        for question in questions:
            losses += map(decode.loss, (await self._call(ISLAND.ListLosses, question)).losses)
        return losses
