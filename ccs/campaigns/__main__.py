"""`python -m ccs.campaigns HOME`: the service. The island manager starts it on first use."""

from ccs.campaigns.service.async_store import AsyncStore
from ccs.campaigns.service.housekeeping import Housekeeping
from ccs.rpc.server import Service, run_manager
from ccs.rpc.v1.campaign_pb2_grpc import add_CampaignServiceServicer_to_server
from ccs.store.database import Database
from ccs.store.deferred_cancels import deferred_cancels


async def main(service: Service) -> None:
    home = service.home
    cancels = deferred_cancels(home, home.island(), "campaign-cancels")
    housekeeping = Housekeeping(home, AsyncStore(Database.for_writing(home, "campaigns"), cancels))
    add_CampaignServiceServicer_to_server(housekeeping.api, service.server)
    await service.start(["ccs.v1.CampaignService"])
    await service.ready()
    await housekeeping.run()


if __name__ == "__main__":
    run_manager("campaigns", main)
