"""One pass of a request through the queue and over its nodes. A requeue replaces the attempt.

The phases refine the public states. `Waiting` is held, blocked or planned, `Ended` is any final
state, and all others are running: the request holds its nodes in them.
"""

from dataclasses import dataclass, replace
from typing import Final, NamedTuple

from ccs.model.states import State
from ccs.model.time import FOREVER, Instant, Seconds


class Phase:
    """Phases are immutable, so attempts can share them."""


class Preparing(Phase):
    """The request holds its nodes, and has not been launched yet."""


class Launched(Phase):
    """A job has processes, and a reservation can have running jobs."""


@dataclass(frozen=True)
class Ending(Phase):
    """The request is on its way out, and still holds its nodes."""

    outcome: State
    """The state that it takes once it is gone. With PLANNED, it runs again."""


@dataclass(frozen=True)
class Scripted(Phase):
    """One of the site's deployment scripts runs on some of the request's nodes."""

    nodes: tuple[str, ...]
    """The nodes on which the script has not ended yet."""


@dataclass(frozen=True)
class Waiting(Phase):
    held_by: str | None = None
    """The operator who has held the request, so that its owner cannot release it."""


@dataclass(frozen=True)
class AwaitingLaunch(Preparing):
    """The request waits for its start time, or for a preempted job to go."""


@dataclass(frozen=True)
class Deploying(Preparing, Scripted):
    """The setup script runs."""


@dataclass(frozen=True)
class Executing(Launched):
    idle_since: Instant | None = None
    """Since when a reservation with `--release-idle` has had no jobs."""


@dataclass(frozen=True)
class Stopping(Launched, Ending):
    """The job's processes, or the reservation's jobs, were told to stop."""

    since: Instant


@dataclass(frozen=True)
class Aborting(Scripted, Ending):
    """The request was stopped before its launch. Its setup scripts were told to stop."""


@dataclass(frozen=True)
class Restoring(Scripted, Ending):
    """All processes are gone, and the restore script runs."""


@dataclass(frozen=True)
class Ended(Phase):
    """The request has given its nodes back, or has left the queue without getting any."""


WAITING, AWAITING_LAUNCH, EXECUTING, ENDED = Waiting(), AwaitingLaunch(), Executing(), Ended()

# Every phase can end at once, since a new config can take the nodes away. A phase that lists itself
# has data that can change.
PHASE_TRANSITIONS: Final[dict[type[Phase], set[type[Phase]]]] = {
    Waiting: {AwaitingLaunch, Ended},
    AwaitingLaunch: {Deploying, Executing, Aborting, Ended},
    Deploying: {Deploying, AwaitingLaunch, Aborting, Ended},
    Executing: {Executing, Stopping, Restoring, Ended},
    Stopping: {Stopping, Restoring, Ended},
    Aborting: {Aborting, Restoring, Ended},
    Restoring: {Restoring, Ended},
    Ended: set(),
}


class Preemption(NamedTuple):
    """The notice that a preemptible job has been given. It is not taken back."""

    needed_at: Instant
    """From then on, other work waits for the job to go."""
    stop_at: Instant
    reason: str


@dataclass(slots=True)
class Attempt:
    phase: Phase = WAITING
    """Only `enter` assigns it."""
    started: Instant | None = None
    ended: Instant | None = None
    exit_code: int | None = None
    failure: str | None = None
    """Why the attempt failed, as a word for programs."""
    warned: bool = False
    """The owner was told that the time limit in force will not be extended."""
    cut_short: str | None = None
    """Why the time limit is shorter than it was granted."""
    lender: int | None = None
    """The reservation whose idle part a background job uses."""
    borrowed: bool = False
    """The job runs beyond its account's quota, and is preemptible until that has room."""
    preemption: Preemption | None = None
    urgent_by: str | None = None
    """The operator who has made the job urgent."""
    metered: Instant | None = None
    """The request's usage counts this attempt up to then: its start, a resize or its end."""
    prepaid: int = 0
    """The CPU seconds that the policy was charged at the start."""
    is_from_backup: bool = False
    """Only a backup tells of the attempt. It is adopted if it still runs, and never started."""
    allowance: Seconds = FOREVER
    """The longest limit that a budget covers. It is renewed often, and so is not stored."""

    @property
    def script_nodes(self) -> tuple[str, ...]:
        return self.phase.nodes if isinstance(self.phase, Scripted) else ()

    def enter(self, phase: Phase) -> None:
        assert type(phase) in PHASE_TRANSITIONS[type(self.phase)], (self.phase, phase)
        self.phase = phase

    def end_script(self, node: str) -> None:
        """The script has ended on this node, or the node is lost."""
        phase = self.phase
        assert isinstance(phase, Scripted)
        at = phase.nodes.index(node)
        rest = phase.nodes[:at] + phase.nodes[at + 1 :]
        is_deployed = isinstance(phase, Deploying) and not rest
        self.enter(AWAITING_LAUNCH if is_deployed else replace(phase, nodes=rest))


NO_AGENT: Final = "no-agent"
"""The `failure` of an attempt whose user's own agent was away, and then what the job is held by."""
