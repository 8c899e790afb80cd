"""Prepares the stores of a new campaign, which earlier campaigns may have used.

The campaign is already a draft, so of two that are made at once, the later sees the earlier.
"""

import os
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from functools import partial

from ccs.client.calls.base import Calls
from ccs.client.campaigns.output_directory import OutputDirectory
from ccs.client.campaigns.service import CAMPAIGNS, FINAL
from ccs.client.connection import Connection
from ccs.model.errors import Refused
from ccs.rpc.v1 import campaign_pb2 as pb


@dataclass(slots=True)
class _Use:
    out: OutputDirectory
    earlier: list[tuple[int, bytes]] = field(default_factory=list)
    """The campaigns that use this store, each with its own spelling of the URL."""
    results: set[bytes] = field(default_factory=set)
    """The entries that those campaigns have made."""


class StoreSetup(Calls):
    def __init__(self, connection: Connection, campaign: int, definition: pb.Definition) -> None:
        super().__init__(connection)
        self._campaign, self._definition = campaign, definition
        self._uses: list[_Use] = []

    async def check(self) -> None:
        """Refuse a store that is in use, or holds results of unknown origin. Nothing is moved."""
        is_foreign = any(launcher.name for launcher in self._definition.launchers)
        for store in self._definition.stores:
            if not any(use.out.is_at(store) for use in self._uses):
                look = partial(OutputDirectory, store, may_be_elsewhere=is_foreign)
                self._uses.append(_Use(await self._connection.offload(look)))
        query = pb.ListCampaignsRequest(include_finished=True)
        while page := (await self._call(CAMPAIGNS.ListCampaigns, query, patient=True)).campaigns:
            for other in page:
                self._note(other)
            query.after = page[-1].id
        pilots = self._definition.pilots.command
        programs = (file.url for step in self._definition.steps for file in step.programs)
        for use in self._uses:
            for id, store in reversed(use.earlier):
                if use.out.unseen:
                    await self._refuse_if_used(use.out, id, store)
                await self._find_results(use, id)
            refuse = partial(use.out.refuse_foreign, use.results, self._definition)
            await self._connection.offload(refuse)
        for url in (pilots.directory, pilots.output, *programs):
            self._refuse_if_moved(url)

    def watching(self, tasks: Iterator[pb.TaskSpec]) -> Iterator[pb.TaskSpec]:
        """Pass the tasks through, but refuse any whose input is about to be moved."""
        will_move, last = any(use.results for use in self._uses), None
        for task in tasks:
            if will_move and task.inputs and task.inputs[0].url != last:
                self._refuse_if_moved(last := task.inputs[0].url)
            yield task

    async def set_aside(self) -> list[str]:
        """Move earlier results aside, and return notes for the user."""
        notes = []
        for use in (each for each in self._uses if each.earlier):
            newest = use.earlier[-1][0]
            aside = await self._connection.offload(partial(use.out.set_aside, use.results, newest))
            # Move campaigns without results too, or a retry would write among the new ones.
            for id, store in use.earlier:
                order = pb.ChangeCampaignRequest(
                    campaign=id,
                    action=pb.CAMPAIGN_ACTION_MOVE,
                    move=pb.Move(source=store, target=aside),
                )
                await self._call(CAMPAIGNS.ChangeCampaign, order, patient=True)
            if use.results:
                notes.append(f"The results of campaign {newest} are now in {os.fsdecode(aside)}.")
        return notes

    def _note(self, other: pb.Campaign) -> None:
        is_draft = other.state == pb.CAMPAIGN_STATE_DRAFT
        if is_draft and other.id >= self._campaign:
            return
        for use in self._uses:
            for store in filter(use.out.is_at, other.stores):
                if other.state not in FINAL:
                    raise Refused(
                        f"Campaign {other.id} has not ended, and its results go to {use.out.name}. "
                        "Name another --out, or end it: "
                        f"ccs campaign {'delete' if is_draft else 'cancel'} {other.id}"
                    )
                use.earlier.append((other.id, store))

    async def _find_results(self, use: _Use, id: int) -> None:
        """Find a campaign's results by task names, since a cancelled task may write unreported."""
        if not (left := use.out.entries - use.results):
            return
        query = pb.GetCampaignRequest(campaign=id, with_definition=True)
        steps = (await self._call(CAMPAIGNS.GetCampaign, query)).definition.steps
        left -= {step.folder.encode() for step in steps}
        if not all(step.folder for step in steps):
            async for task in self._tasks(id):
                step, name = steps[task.spec.step], task.spec.name
                left.discard((name + step.suffix.encode()).partition(b"/")[0])
                if any(b"{outdir}" in word for word in step.command):
                    left.discard(name.partition(b"/")[0])
        use.results = use.out.entries - left

    async def _refuse_if_used(self, out: OutputDirectory, id: int, store: bytes) -> None:
        async for task in self._tasks(id):
            if any(each.file.url.startswith(store + b"/") for each in task.history.outputs):
                raise Refused(
                    f"{out.name} holds results of campaign {id}, which cannot be moved aside: "
                    f"{out.unseen}. Name another --out. If they are gone: ccs campaign delete {id}"
                )

    async def _tasks(self, id: int) -> AsyncIterator[pb.Task]:
        query = pb.ListTasksRequest(campaign=id)
        while page := (await self._call(CAMPAIGNS.ListTasks, query, patient=True)).tasks:
            for task in page:
                yield task
            query.after = page[-1].number

    def _refuse_if_moved(self, url: bytes) -> None:
        for use in self._uses:
            if use.results and use.out.entry_of(url) in use.results:
                raise Refused(
                    f"This campaign needs {os.fsdecode(url)}, which is among the earlier results "
                    f"in {use.out.name}. Name another --out."
                )
