"""`Client`: the SDK's calls, blocking."""

import copy
from typing import TYPE_CHECKING, Self

from ccs.client.blocking import (
    Blocking,
    BlockingConnection,
    blocking,
    blocking_context,
    blocking_stream,
)
from ccs.client.calls.island import IslandCalls
from ccs.client.constructor import ClientConstructor
from ccs.client.locate import Location

if TYPE_CHECKING:
    from ccs.client.access import Access
    from ccs.client.campaigns.api import Campaigns
    from ccs.client.tasks import Tasks


class Client(ClientConstructor, Blocking[IslandCalls]):
    """A blocking client of one island, which threads may share."""

    def _open(self, location: Location, timeout: float, patient: bool) -> None:
        self._connection = BlockingConnection(location, timeout, patient=patient)
        self._calls = IslandCalls(self._connection)

    def __copy__(self) -> Self:
        """Return a client of the same island that can be closed independently."""
        twin = object.__new__(type(self))
        twin._connection = copy.copy(self._connection)
        twin._calls = IslandCalls(twin._connection)
        return twin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def access(self) -> "Access":
        from ccs.client.access import Access  # Most calls never need it.

        return Access(self._calls.access)

    @property
    def campaigns(self) -> "Campaigns":
        from ccs.client.campaigns.api import Campaigns

        return Campaigns(self._calls.campaigns)

    @property
    def tasks(self) -> "Tasks":
        from ccs.client.tasks import Tasks

        return Tasks(self._calls.tasks)

    submit = blocking(IslandCalls.submit)
    submit_many = blocking(IslandCalls.submit_many)
    reserve = blocking(IslandCalls.reserve)
    reservation = blocking_context(IslandCalls.reservation, lambda record: record)
    offers = blocking(IslandCalls.offers)

    get = blocking(IslandCalls.get)
    story = blocking(IslandCalls.story)
    history = blocking(IslandCalls.history)
    list = blocking(IslandCalls.list)
    starts = blocking(IslandCalls.starts)
    why = blocking(IslandCalls.why)
    plan = blocking(IslandCalls.plan)
    top = blocking(IslandCalls.top)
    use_history = blocking(IslandCalls.use_history)
    nodes = blocking(IslandCalls.nodes)
    island = blocking(IslandCalls.island)
    usage = blocking(IslandCalls.usage)

    cancel = blocking(IslandCalls.cancel)
    hold = blocking(IslandCalls.hold)
    withdraw = blocking(IslandCalls.withdraw)
    release = blocking(IslandCalls.release)
    alter = blocking(IslandCalls.alter)
    confirm = blocking(IslandCalls.confirm)
    extend = blocking(IslandCalls.extend)
    resize = blocking(IslandCalls.resize)
    retry = blocking(IslandCalls.retry)
    requeue = blocking(IslandCalls.requeue)
    signal = blocking(IslandCalls.signal)

    maintain = blocking(IslandCalls.maintain)
    losses = blocking(IslandCalls.losses)
    drain_losses = blocking(IslandCalls.drain_losses)
    withdraw_losses = blocking(IslandCalls.withdraw_losses)
    expedite = blocking(IslandCalls.expedite)
    expedite_losses = blocking(IslandCalls.expedite_losses)
    extend_losses = blocking(IslandCalls.extend_losses)
    drain = blocking(IslandCalls.drain)
    resume = blocking(IslandCalls.resume)

    wait = blocking(IslandCalls.wait)
    events = blocking_stream(IslandCalls.events)
    output = blocking_stream(IslandCalls.output)
    write_input = blocking(IslandCalls.write_input)
    resize_terminal = blocking(IslandCalls.resize_terminal)

    ensure_agent = blocking(IslandCalls.ensure_agent)
    ensure_island = blocking(IslandCalls.ensure_island)
    close = blocking(IslandCalls.close)
