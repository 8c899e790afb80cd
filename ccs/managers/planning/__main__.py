import asyncio
import threading

from ccs.config.policy_loader import load_policy
from ccs.managers.planning.accounts import AccountReader
from ccs.managers.planning.housekeeping import Housekeeping
from ccs.managers.planning.inbox import InboxServer
from ccs.managers.planning.loop import PlanningLoop
from ccs.model.errors import CcsError
from ccs.rpc.internal.planning_pb2_grpc import add_PlanningServicer_to_server
from ccs.rpc.server import Service, run_manager
from ccs.store.database import Database
from ccs.store.deferred_cancels import deferred_cancels
from ccs.store.formats import refuse_newer
from ccs.store.location import check_location, save_location

_HUNG_SECONDS = 300


async def main(service: Service) -> None:
    home, island = service.home, service.island
    # Load the policy here, so that a broken policy keeps the island from starting.
    load_policy(island.planning.policy, island.planning.policy_options)
    inbox_server = InboxServer()
    service.on_reload(inbox_server.inbox.put)
    add_PlanningServicer_to_server(inbox_server, service.server)
    await service.start()
    check_location(home, island)
    refuse_newer(home)
    database = Database.for_writing(home, "planning")
    save_location(home, island)
    housekeeping = Housekeeping(home, island, database)
    service.on_reload(housekeeping.reload)
    housekeeping.start()
    cancels = deferred_cancels(home, island)
    loop = PlanningLoop(
        island,
        database,
        cancels,
        home.address("machine"),
        inbox_server,
        housekeeping.on_commit,
        AccountReader(home).add_to,
    )
    # A daemon thread is safe to kill at any moment, since all that matters is committed.
    thread = threading.Thread(target=loop.run, name="planning", daemon=True)
    thread.start()
    await service.ready()
    # The health check sees only the main thread, which therefore watches the planning thread.
    while thread.is_alive() and loop.busy_seconds < _HUNG_SECONDS:
        await asyncio.sleep(5)
    raise CcsError("The planning cycle has stopped.")


if __name__ == "__main__":
    run_manager("planning", main)
