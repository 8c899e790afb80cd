"""A policy of your own.

    ccs simulate synthetic --policy fcfs,docs/examples/smallest_first.py:SmallestFirst \\
        --policy-option patience_hours=12 --guaranteed-per-user 0
"""


class SmallestFirst:
    """The fewest CPU-seconds first, until a request has waited long enough to lead the line."""

    def __init__(self, patience_hours=24):
        self.patience = float(patience_hours) * 3600

    def order(self, waiting, now):
        def rank(request):
            overdue = now - request.submitted > self.patience
            return 0 if overdue else request.size.cpus * request.duration

        # `waiting` comes oldest first, and sorting keeps that order among equals.
        return sorted(waiting, key=rank)
