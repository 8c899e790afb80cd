import asyncio
import threading

from ccs.config.policy import load_policy
from ccs.managers.planning.door import Door
from ccs.managers.planning.loop import PlanningLoop
from ccs.managers.planning.upkeep import Upkeep
from ccs.model.errors import CcsError
from ccs.rpc.internal.planning_pb2_grpc import add_PlanningServicer_to_server
from ccs.rpc.server import Service, run_manager
from ccs.store.database import Database
from ccs.store.formats import refuse_newer
from ccs.store.whereabouts import check_whereabouts, save_whereabouts

_HUNG_SECONDS = 300


async def main(service: Service) -> None:
    home, island = service.home, service.island
    # A broken one must keep the island from starting.
    load_policy(island.planning.policy, island.planning.policy_options)
    door = Door()
    service.on_reload(door.inbox.put)
    add_PlanningServicer_to_server(door, service.server)
    await service.start()
    check_whereabouts(home, island)
    refuse_newer(home)
    database = Database.for_writing(home, "planning")
    save_whereabouts(home, island)
    upkeep = Upkeep(home, island, database)
    service.on_reload(upkeep.reload)
    upkeep.start()
    loop = PlanningLoop(island, database, home.address("machine"), door, upkeep.on_commit)
    # It may be ended at any moment, like the whole process: what matters is committed.
    thread = threading.Thread(target=loop.run, name="planning", daemon=True)
    thread.start()
    await service.ready()
    # The health check sees only this thread, so this thread watches the other.
    while thread.is_alive() and loop.busy_seconds < _HUNG_SECONDS:
        await asyncio.sleep(5)
    raise CcsError("The planning cycle has stopped.")


if __name__ == "__main__":
    run_manager("planning", main)
