"""The service's messages as the SDK's results."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime

from ccs.client.campaigns import results
from ccs.client.campaigns.placeholders import filled
from ccs.rpc.v1 import campaign_pb2 as pb


def campaign(message: pb.Campaign) -> results.Campaign:
    return results.Campaign(
        id=message.id,
        name=message.name,
        user=message.user,
        state=results.CampaignState(_word(pb.CampaignState.Name(message.state))),
        reason=message.reason or None,
        created=datetime.fromtimestamp(message.created, UTC),
        ended=_time(message.ended),
        expected_end=_time(message.expected_end),
        tasks=_tally(message.steps),
        steps=tuple(map(_step, message.steps)),
        failures=tuple(
            results.FailureGroup(
                *(message.steps[group.step].name, group.kind, group.tries, group.tasks),
                *(group.example_number, os.fsdecode(group.example_name), _try(group.example)),
            )
            for group in sorted(message.failures, key=lambda it: (-it.tasks, -it.tries))
        ),
        pilots=tuple(_pilot(each, message.launchers[each.launcher]) for each in message.pilots),
        launchers=_done_through(message.launchers),
        warnings=tuple(message.warnings),
        stores=tuple(map(os.fsdecode, message.stores)),
    )


def task(message: pb.Task, definition: pb.Definition) -> results.Task:
    spec, step = message.spec, definition.steps[message.spec.step]
    fetched = (
        [os.fsdecode(filled(text.encode(), spec.values)) for text in (fetch.url, fetch.sha256)]
        for fetch in step.fetch
    )
    return results.Task(
        number=message.number,
        step=step.name,
        name=os.fsdecode(spec.name),
        state=results.TaskState(_word(pb.TaskState.Name(message.state))),
        priority=message.priority,
        command=tuple(map(os.fsdecode, step.command)),
        values={name: os.fsdecode(spec.values[name]) for name in sorted(spec.values)},
        programs=(
            *map(_file, step.programs),
            *(results.File(url, None, sha256, None) for url, sha256 in fetched),
        ),
        inputs=tuple(map(_file, spec.inputs)),
        outputs=tuple(_file(output.file) for output in message.history.outputs),
        parents=tuple(spec.parents),
        tries=tuple(map(_try, message.history.tries)),
    )


def _word(name: str) -> str:
    return name.rpartition("_")[2].lower()


def _time(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < 2**36 else None


def _tally(steps: Sequence[pb.StepProgress]) -> results.Tally:
    counts = {state.value: sum(getattr(it, state) for it in steps) for state in results.TaskState}
    return results.Tally(sum(counts.values()), **counts, skipped=sum(it.skipped for it in steps))


def _done_through(launchers: Sequence[pb.LauncherProgress]) -> dict[str, int]:
    names = (each.name for each in launchers if each.name)
    return {name: sum(each.done for each in launchers if each.name == name) for name in names}


def _step(step: pb.StepProgress) -> results.Step:
    timed = step.done - step.skipped
    mean = step.seconds / timed if timed else None
    return results.Step(step.name, _tally([step]), step.priority, mean, step.longest_seconds)


def _try(attempt: pb.Try) -> results.Try:
    start, end = _time(attempt.start), _time(attempt.end)
    return results.Try(
        ending=_word(pb.Ending.Name(attempt.ending)),
        kind=attempt.kind or None,
        message=attempt.message,
        node=attempt.node,
        pilot=attempt.pilot,
        start=start,
        end=end,
        seconds=(end - start).total_seconds() if start and end else None,
        local=attempt.local,
    )


def _pilot(pilot: pb.Pilot, launcher: pb.LauncherProgress) -> results.Pilot:
    state = _word(pb.PilotState.Name(pilot.state))
    return results.Pilot(
        *(pilot.number, launcher.name or None, pilot.job or None, state),
        *(pilot.node or None, pilot.capacity.cpus, _time(pilot.start)),
    )


def _file(file: pb.File) -> results.File:
    offset = file.offset if file.HasField("offset") else None
    return results.File(os.fsdecode(file.url), file.size, file.sha256.hex() or None, offset)
