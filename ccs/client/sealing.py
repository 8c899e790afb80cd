"""A colleague's side of a shared island: the user's own agent, and the seal on all that is private.

What is private is sealed on its way out, and what must come from the user's agent is opened on its
way in. Whether to do so never depends on anything that the island says.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from google.protobuf.message import Message

from ccs.client.autostart import autostart
from ccs.config.home import Home
from ccs.config.locks import holder
from ccs.model.errors import Refused
from ccs.rpc.command_checks import check_command, check_step
from ccs.rpc.internal.colleague_pb2 import Consent
from ccs.rpc.internal.work_pb2 import Followed
from ccs.rpc.output_files import output_file
from ccs.rpc.seal import BrokenSeal, Seal, as_runs
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import tasks_pb2 as tasks
from ccs.rpc.v1.request_pb2 import KIND_RESERVATION, Command, Terms

_M = TypeVar("_M", bound=Message)
_MOST_TICKETS = 1_000


class Sealing:
    def __init__(
        self, home: Home, owner: str, get: Callable[[api.GetRecordRequest], Awaitable[Any]]
    ) -> None:
        self._home, self._owner, self._get = home, owner, get
        self._seal = Seal(home.seal)
        self._tickets: dict[bytes, str] = {}
        """The ticket of each job that has been asked about, by its target."""
        self._attached: dict[int, str] = {}
        """The key of each submit to whose job this client may send input, by the job's id."""

    def lacks_agent(self) -> bool:
        return not (holder(self._home, "agent") and self._home.contact.exists())

    def has_joined(self) -> bool:
        return self._home.view_file.exists()

    def start_agent(self) -> None:
        autostart(self._home, self._owner)

    async def outgoing(self, request: Any) -> Any:
        """Return what to send in place of `request`, which stays as it is."""
        match request:
            case api.SubmitRequest():
                return self._submit(request)
            case api.SubmitManyRequest():
                return api.SubmitManyRequest(submits=map(self._submit, request.submits))
            case api.ListLossesRequest() if request.HasField("submit"):
                return api.ListLossesRequest(submit=self._submit(request.submit))
            case api.AlterRequest() if _may_repeat(request.terms):
                await self._check_repeat(request.target)
            case api.RetryRequest():
                return await self._retry(request)
            case api.ReadOutputRequest():
                await self._ticket(request.target)
            case api.WriteInputRequest():
                return self._input(request, await self._ticket(request.target))
            case tasks.RunTasksRequest():
                return self._step(request, await self._ticket(request.target))
            case tasks.ControlTasksRequest():
                return self._input(
                    request, f"{request.key}/fences" if request.fence else request.key
                )
            case _ if request.DESCRIPTOR.name in ("CreateCampaignRequest", "DriveRequest"):
                raise Refused(
                    f"A campaign would let {self._owner}, who shares this island, choose what runs "
                    "as you. Submit an array: ccs submit --array 1-100 SCRIPT"
                )
        return request

    def incoming(self, request: Any, response: Any) -> None:
        """Open `response` in place. Raise `BrokenSeal` if the island has made any of it up."""
        match response:
            case api.SubmitResponse() if request.command.attached:
                self._attached[response.record.id] = request.idempotency_key
            case api.GetRecordResponse():
                self._open_record(response)
            case api.ReadOutputResponse():
                purpose = self._tickets[request.target.SerializeToString()], request.stream
                response.offset = request.offset
                response.data = self._seal.open(
                    response.data, response.seal, "output", *purpose, request.offset
                )
            case tasks.RunTasksResponse() if response.events:
                opened = self._seal.open_whole(
                    response.events[0].sealed, "events", request.key, response.node
                )
                followed = Followed.FromString(opened)
                if followed.offset <= request.offsets.get(response.node, 0):
                    raise BrokenSeal
                response.offset = followed.offset
                del response.events[:]
                response.events.extend(followed.events)

    def _submit(self, submit: api.SubmitRequest) -> api.SubmitRequest:
        if submit.terms.kind == KIND_RESERVATION:
            return submit
        check_command(submit.command)
        if problem := self._home.agent_problem():
            raise Refused(problem)
        consent = Consent(command=submit.command, may_repeat=_may_repeat(submit.terms))
        consent.indices[:] = as_runs(set(submit.array.indices))
        consent.idempotency_key = submit.idempotency_key
        sealed = _copy(submit)
        sealed.terms.labels.pop("script", None)  # That is the path which sbatch was given.
        sealed.command.CopyFrom(self._seal.close_command(consent))
        return sealed

    async def _check_repeat(self, target: api.Target) -> None:
        command = (await self._get(api.GetRecordRequest(target=target))).command
        if command.HasField("sealed") and not self._seal.open_command(command).may_repeat:
            raise Refused(
                "On a shared island, --restartable and --signal count only at the submit, since "
                "they let a command run again. Cancel the job, and submit it anew."
            )

    async def _retry(self, retry: api.RetryRequest) -> api.RetryRequest:
        """Agree anew to the command of that job."""
        found = await self._get(api.GetRecordRequest(target=retry.target))
        if not found.command.HasField("sealed"):
            return retry
        self._check_ticket(retry.target, found)
        consent, sealed = self._seal.open_command(found.command), _copy(retry)
        for name in ("attached", "terminal", "nonce", "earlier_label"):
            consent.command.ClearField(name)
        sealed.sealed.CopyFrom(self._seal.close_command(consent).sealed)
        return sealed

    def _input(self, order: Any, job_or_step: str) -> Any:
        sealed = _copy(order)
        purpose = "input", job_or_step, order.offset, order.close
        sealed.data, sealed.seal = self._seal.close(order.data, *purpose)
        return sealed

    def _step(self, step: tasks.RunTasksRequest, ticket: str) -> tasks.RunTasksRequest:
        check_step(step)
        return tasks.RunTasksRequest(
            target=step.target,
            key=step.key,
            attempt=step.attempt,
            arguments=[b"(sealed)"],
            tasks=[tasks.StepTask(node=task.node) for task in step.tasks],
            offsets=step.offsets,
            sealed=self._seal.close_whole(step.SerializeToString(), "step", ticket, step.key),
        )

    def _open_record(self, response: api.GetRecordResponse) -> None:
        """The sealed command stays beside the opened one. One under another key is left out."""
        sealed, record = response.command.sealed, response.record
        command = Command()
        if sealed.key_id == self._seal.key_id:
            command = self._seal.open_command(response.command).command
            command.sealed.CopyFrom(sealed)
            command.ClearField("script")
            command.ClearField("environment")
        place = record.id, record.array_id, record.array_index, "".join(record.nodes[:1])
        response.output_path = b"" if record.elements else output_file(command, *place)
        response.command.CopyFrom(command)

    async def _ticket(self, target: api.Target) -> str:
        if (key := target.SerializeToString()) not in self._tickets:
            found = await self._get(api.GetRecordRequest(target=target))
            self._check_ticket(target, found)
            if len(self._tickets) > _MOST_TICKETS:
                del self._tickets[next(iter(self._tickets))]
            self._tickets[key] = found.command.sealed.ticket
        return self._tickets[key]

    def _check_ticket(self, target: api.Target, found: api.GetRecordResponse) -> None:
        """The island must not pass another of the user's jobs off as this one."""
        if (key := self._attached.get(target.id)) is not None:
            if self._seal.open_command(found.command).idempotency_key != key:
                raise BrokenSeal
        elif found.command.HasField("sealed"):
            own = found.record.array_id or target.id
            if self._seal.bound_to(found.command.sealed.ticket) not in (None, own):
                raise BrokenSeal


def _may_repeat(terms: Terms) -> bool:
    return terms.restartable or terms.HasField("warning_signal") or terms.HasField("warning")


def _copy(message: _M) -> _M:
    return type(message).FromString(message.SerializeToString())
