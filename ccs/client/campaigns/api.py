"""`client.campaigns`."""

from __future__ import annotations

import builtins
import contextlib
import math
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ccs.client import encode
from ccs.client.blocking import Blocking, blocking, blocking_stream
from ccs.client.calls.base import ISLAND, Calls
from ccs.client.campaigns import decode
from ccs.client.campaigns.results import Campaign, Task, TaskState
from ccs.client.campaigns.service import CAMPAIGNS, FINAL
from ccs.client.campaigns.store_setup import StoreSetup
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.limits import MAX_COUNT
from ccs.parsing.command import StrPath
from ccs.parsing.command import directory as absolute
from ccs.parsing.keywords import text
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.rpc.v1.island_pb2 import ListOffersRequest

if TYPE_CHECKING:
    from ccs.client.campaigns.definition import CampaignSpec

Ref: TypeAlias = int | Campaign

_BATCH_BYTES = 1024 * 1024
_BATCH_SECONDS = 60
"""Checksums of large files take long, and the service drops a draft that has stopped growing."""
_WAIT_SECONDS = 10.0
_TASKS_AT_ONCE = 100_000


class AsyncCampaigns(Calls):
    async def create(
        self, description: Mapping[str, Any] | StrPath, *, directory: StrPath | None = None
    ) -> Campaign:
        """Start a campaign from a TOML file, or from a mapping with the same keys.

        Relative paths begin in the file's directory, or else in `directory` or the current one.
        """
        from ccs.client.campaigns.definition import draw_up, read_file  # These load pydantic.

        if isinstance(description, Mapping):
            work = partial(draw_up, description, _directory(directory))
        else:
            work = partial(read_file, _directory(description))
        return await self._begin(await self._connection.offload(work))

    async def replay(
        self,
        /,
        file: StrPath,
        *,
        scale: float = 1.0,
        command: Sequence[str] = ("sleep", "{seconds}"),
        **description: Any,
    ) -> Campaign:
        """Run the graph of a WfFormat file. `{seconds}` is a task's run time, times `scale`."""
        from ccs.client.campaigns.wfformat import replaying

        work = partial(replaying, Path(file), scale, command, description, _directory(None))
        return await self._begin(await self._connection.offload(work))

    async def get(self, campaign: Ref) -> Campaign:
        query = pb.GetCampaignRequest(campaign=_id(campaign))
        return decode.campaign((await self._call(CAMPAIGNS.GetCampaign, query)).campaign)

    async def list(self, *, all: bool = False) -> builtins.list[Campaign]:
        """List your unfinished campaigns, or `all` of them. An operator gets everybody's."""
        query, found = pb.ListCampaignsRequest(include_finished=all), []
        while page := (await self._call(CAMPAIGNS.ListCampaigns, query)).campaigns:
            found += [decode.campaign(each) for each in page if all or each.state not in FINAL]
            query.after = page[-1].id
        return found

    async def wait(self, campaign: Ref, timeout: float | None = None) -> Campaign:
        """Wait until the campaign has ended, and return it. Raises TimeoutError."""
        end = math.inf if timeout is None else time.monotonic() + timeout
        query = pb.GetCampaignRequest(campaign=_id(campaign))
        answer = await self._call(CAMPAIGNS.GetCampaign, query)
        while answer.campaign.state not in FINAL:
            if (left := end - time.monotonic()) <= 0:
                raise TimeoutError(f"Gave up after {timeout} s.")
            query.wait_seconds = min(left, _WAIT_SECONDS)
            answer = await self._call(CAMPAIGNS.GetCampaign, query, patient=True)
        return decode.campaign(answer.campaign)

    async def tasks(
        self, campaign: Ref, *, state: TaskState | str | None = None, step: str | None = None
    ) -> AsyncIterator[Task]:
        """Yield a campaign's tasks in the order of their numbers, each with its provenance."""
        definition = await self._definition(_id(campaign))
        query = pb.ListTasksRequest(campaign=_id(campaign), step=step and text(step))
        if state:
            query.state = pb.TaskState.Value(f"TASK_STATE_{TaskState(state).name}")
        while page := (await self._call(CAMPAIGNS.ListTasks, query)).tasks:
            for task in page:
                yield decode.task(task, definition)
            query.after = page[-1].number

    async def pause(self, campaign: Ref) -> Campaign:
        """Pause a campaign. Running tasks finish, and no more begin."""
        return await self._change(campaign, pb.CAMPAIGN_ACTION_PAUSE)

    async def resume(self, campaign: Ref) -> Campaign:
        """Go on after a pause or a cancel. Unfit nodes and launchers get another chance."""
        return await self._start_driver(await self._change(campaign, pb.CAMPAIGN_ACTION_RESUME))

    async def cancel(self, campaign: Ref) -> Campaign:
        return await self._change(campaign, pb.CAMPAIGN_ACTION_CANCEL)

    async def retry(self, campaign: Ref) -> Campaign:
        """Run the tasks that have failed again. A pause or a cancel still holds for the rest."""
        return await self._start_driver(await self._change(campaign, pb.CAMPAIGN_ACTION_RETRY))

    async def prioritize(
        self, campaign: Ref, priority: int, *, step: str | None = None, tasks: Iterable[int] = ()
    ) -> Campaign:
        """Set the priority of a step or of numbered tasks. The two add up; higher goes first."""
        numbers = [_bounded(number) for number in tasks]
        for at in range(0, max(1, len(numbers)), _TASKS_AT_ONCE):
            changed = await self._change(
                campaign,
                pb.CAMPAIGN_ACTION_PRIORITIZE,
                priority=_bounded(priority),
                step=step and text(step),
                tasks=numbers[at : at + _TASKS_AT_ONCE],
            )
        return changed

    async def delete(self, campaign: Ref) -> None:
        """Forget a campaign that has ended. Its results stay, but cannot be resumed from."""
        await self._change(campaign, pb.CAMPAIGN_ACTION_DELETE)

    async def _begin(self, spec: CampaignSpec) -> Campaign:
        definition = spec.definition
        if not any(launcher.name for launcher in definition.launchers):
            for terms in spec.smallest_pilots():  # Refuse a pilot that can never run.
                await self._call(ISLAND.ListOffers, ListOffersRequest(terms=terms))
        elif self._connection.location.user:
            raise InvalidInput("Launchers run as the caller, so they cannot be used for another.")
        order = pb.CreateCampaignRequest(definition=definition, idempotency_key=encode.key(None))
        id = (await self._call(CAMPAIGNS.CreateCampaign, order)).campaign
        try:
            stores = StoreSetup(self._connection, id, definition)
            await stores.check()
            batches = _batches(id, stores.watching(spec.tasks))
            while batch := await self._connection.offload(lambda: next(batches, None)):
                await self._call(CAMPAIGNS.AddTasks, batch, patient=True)
            notes = await stores.set_aside()
        except BaseException:
            with contextlib.suppress(CcsError):
                await self.delete(id)
            raise
        begun = await self.resume(id)
        return replace(begun, warnings=(*notes, *begun.warnings))

    async def _change(
        self, campaign: Ref, action: pb.CampaignAction.ValueType, **more: Any
    ) -> Campaign:
        order = pb.ChangeCampaignRequest(campaign=_id(campaign), action=action, **more)
        return decode.campaign((await self._call(CAMPAIGNS.ChangeCampaign, order)).campaign)

    async def _definition(self, id: int) -> pb.Definition:
        query = pb.GetCampaignRequest(campaign=id, with_definition=True)
        return (await self._call(CAMPAIGNS.GetCampaign, query)).definition

    async def _start_driver(self, campaign: Campaign) -> Campaign:
        """Start the driver, which runs the launchers' scripts. An older driver then exits."""
        location = self._connection.location
        if not campaign.launchers or campaign.state.is_final or location.user:
            return campaign
        way = {"CCS_HOME": str(location.home.path)} if location.home else {}
        others = ("CCS_SERVER", "CCS_TOKEN", "CCS_CA", "CCS_IDENTITY")
        environment = {name: os.environ[name] for name in os.environ if name not in others}
        logs = (await self._definition(campaign.id)).pilots.command.output
        with open(b"%s/driver-%d.log" % (logs, campaign.id), "ab") as log:
            subprocess.run(
                [sys.executable, "-P", "-m", "ccs.campaigns.driver", str(campaign.id)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=environment | (way or location.entry.environment()),
                start_new_session=True,
                check=True,
            )
        return campaign


class Campaigns(Blocking[AsyncCampaigns]):
    create = blocking(AsyncCampaigns.create)
    replay = blocking(AsyncCampaigns.replay)
    get = blocking(AsyncCampaigns.get)
    list = blocking(AsyncCampaigns.list)
    wait = blocking(AsyncCampaigns.wait)
    tasks = blocking_stream(AsyncCampaigns.tasks)
    pause = blocking(AsyncCampaigns.pause)
    resume = blocking(AsyncCampaigns.resume)
    cancel = blocking(AsyncCampaigns.cancel)
    retry = blocking(AsyncCampaigns.retry)
    prioritize = blocking(AsyncCampaigns.prioritize)
    delete = blocking(AsyncCampaigns.delete)


def _id(campaign: Ref) -> int:
    return campaign.id if isinstance(campaign, Campaign) else _bounded(campaign)


def _bounded(number: int) -> int:
    if abs(number) > MAX_COUNT:
        raise InvalidInput(f"{number} is too large a number.")
    return number


def _directory(path: StrPath | None) -> Path:
    return Path(os.fsdecode(absolute(path)))


def _batches(campaign: int, tasks: Iterator[pb.TaskSpec]) -> Iterator[pb.AddTasksRequest]:
    batch, size = pb.AddTasksRequest(campaign=campaign, first=1), 0
    due = time.monotonic() + _BATCH_SECONDS
    for task in tasks:
        batch.tasks.append(task)
        if (size := size + task.ByteSize() + 100) > _BATCH_BYTES or time.monotonic() > due:
            yield batch
            first = batch.first + len(batch.tasks)
            batch, size = pb.AddTasksRequest(campaign=campaign, first=first), 0
            due = time.monotonic() + _BATCH_SECONDS
    yield batch
