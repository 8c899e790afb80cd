"""`python -m ccs.campaigns HOME`: the service. The island manager starts it on first use."""

from ccs.campaigns.service.desk import Desk
from ccs.campaigns.service.rounds import Rounds
from ccs.rpc.server import Service, run_manager
from ccs.rpc.v1.campaign_pb2_grpc import add_CampaignServiceServicer_to_server
from ccs.store.database import Database


async def main(service: Service) -> None:
    rounds = Rounds(service.home, Desk(Database.for_writing(service.home, "campaigns")))
    add_CampaignServiceServicer_to_server(rounds.api, service.server)
    await service.start(["ccs.v1.CampaignService"])
    await service.ready()
    await rounds.run()


if __name__ == "__main__":
    run_manager("campaigns", main)
