"""The constants that a campaign's client, service, driver and pilots share."""

from ccs.client.connection import methods
from ccs.model.errors import CcsError, Unreachable
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.rpc.v1.campaign_pb2_grpc import CampaignServiceStub

CAMPAIGNS = methods(CampaignServiceStub)
FINAL = (pb.CAMPAIGN_STATE_DONE, pb.CAMPAIGN_STATE_FAILED, pb.CAMPAIGN_STATE_CANCELLED)
WAY_HOME = "CCS_PILOT_ISLAND"
"""The variable that tells a pilot from a launcher where its campaign is: server, ca and token."""


def may_pass(error: CcsError) -> bool:
    """Whether an error is transient. A plain `CcsError` means that the store cannot be written."""
    return isinstance(error, Unreachable) or type(error) is CcsError
