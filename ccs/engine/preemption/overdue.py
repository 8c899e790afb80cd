"""The preemptible jobs that still use what other work may have been given."""

from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.model.time import Instant
from ccs.planner.plan import Plan


def is_overdue(job: Request, now: Instant) -> bool:
    notice, slot = job.current.preemption, job.slot
    return (notice is not None and notice.needed_at <= now) or (
        slot is not None and slot.end <= now
    )


class Overdue:
    def __init__(self, plan: Plan, now: Instant) -> None:
        self.jobs = [job for job in plan.running_preemptible.values() if is_overdue(job, now)]
        self._nodes = {node for job in self.jobs for node in nodes_of(job.placement)}
        self._licences = {name for job in self.jobs for name, _ in job.terms.demand.licences}

    def is_on_nodes_of(self, request: Request) -> bool:
        return bool(self.jobs) and not self._nodes.isdisjoint(nodes_of(request.placement))

    def holds_back(self, job: Request) -> bool:
        """Tell whether the job's launch has to wait for one of them."""
        if not self.jobs or job.is_reservation or job.preemptible:
            return False
        licences = (name for name, _ in job.terms.demand.licences)
        return not self._licences.isdisjoint(licences) or self.is_on_nodes_of(job)
