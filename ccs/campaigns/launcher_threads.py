"""Drives the launchers of one campaign, each in its own thread, so that none blocks another."""

import contextlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from ccs import launchers
from ccs.campaigns.pilot_control import PilotControl, Starter
from ccs.client.blocking import BlockingConnection, run
from ccs.client.campaigns.service import CAMPAIGNS, FINAL, WAY_HOME, may_pass
from ccs.client.connection import methods
from ccs.client.locate import locate
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.notation import parse_duration
from ccs.model.time import DAY
from ccs.rpc import convert
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.rpc.v1.access_pb2 import CreateTokenRequest, RevokeTokenRequest
from ccs.rpc.v1.access_pb2_grpc import AccessServiceStub

_ACCESS = methods(AccessServiceStub)
_TIMEOUT_SECONDS = 30
_PATIENCE_SECONDS = DAY
_TOKEN_SECONDS = 90 * DAY
_POLL = "5s"
_MAX_PENDING = 8
_OF_THE_ISLAND = ("CCS_HOME", "CCS_SERVER", "CCS_CA", "CCS_IDENTITY", "CCS_TOKEN")
_OF_A_JOB = ("CCS_CPUS", "CCS_GPUS", "CCS_MEMORY", "CCS_NODE", "CCS_TIME_LIMIT")


def drive_launchers(campaign: int) -> None:
    connection = BlockingConnection(locate(), _TIMEOUT_SECONDS, patient=True)
    query = pb.GetCampaignRequest(campaign=campaign, with_definition=True)
    definition = run(connection.call(CAMPAIGNS.GetCampaign, query)).definition
    _adopt(definition.pilots.command.environment)

    def call(request: pb.DriveRequest) -> pb.DriveResponse:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return run(connection.call(CAMPAIGNS.Drive, request))
            except CcsError as error:
                home = connection.location.home
                is_gone = home is not None and not home.state.exists()
                if not may_pass(error) or is_gone or time.monotonic() > give_up:
                    raise
                time.sleep(1)

    def drive(place: int, choice: pb.LauncherChoice) -> None:
        try:
            launcher = launchers.find(choice.name).with_options(choice.options)
            starter: Starter = launcher
            python = str(launcher.options.get("python", ""))
            most_pending, poll = _pace(launcher)
        except InvalidInput as error:
            starter, python, most_pending, poll = _Broken(error), "", 1, 1
        PilotControl(starter, campaign, definition, way, python).run(
            call, place, most_pending, poll
        )

    named = [(place, each) for place, each in enumerate(definition.launchers) if each.name]
    with _way_home(connection, campaign) as way, ThreadPoolExecutor(len(named) or 1) as threads:
        for thread in [threads.submit(drive, *each) for each in named]:
            thread.result()


def _pace(launcher: launchers.Launcher) -> tuple[int, int]:
    settings = launcher.metadata[""]
    if not (most_pending := str(settings.get("max_pending", _MAX_PENDING))).isdecimal():
        raise InvalidInput(f"In the metadata.ini of {launcher.name}, max_pending is no number.")
    poll = parse_duration(str(settings.get("poll", _POLL)))
    return min(max(int(most_pending), 1), 10_000), max(poll, 1)


def _adopt(environment: Sequence[bytes]) -> None:
    """Take on the environment in which the campaign was created, so that pilots inherit it."""
    kept = {name: os.environ[name] for name in _OF_THE_ISLAND if name in os.environ}
    os.environ.clear()
    for name, _, value in (os.fsdecode(each).partition("=") for each in environment):
        if name and name not in (*_OF_THE_ISLAND, *_OF_A_JOB):
            os.environ[name] = value
    os.environ.update(kept)


@contextlib.contextmanager
def _way_home(connection: BlockingConnection, campaign: int) -> Iterator[dict[str, str]]:
    """Yield the variable that leads remote pilots to this island, with a campaign-only token."""
    order = CreateTokenRequest(
        name=f"campaign-{campaign}",
        scopes=[f"campaign:{campaign}"],
        lifetime=convert.duration(_TOKEN_SECONDS),
    )
    made = run(connection.call(_ACCESS.CreateToken, order))
    way = {"server": connection.location.address}
    if made.addresses:
        way = {"server": ",".join(made.addresses), "ca": made.authority, "token": made.secret}
    yield {WAY_HOME: json.dumps(way)}
    with contextlib.suppress(CcsError):
        query = pb.GetCampaignRequest(campaign=campaign)
        # If the campaign goes on, a newer driver has taken over, and pilots may need this token.
        if run(connection.call(CAMPAIGNS.GetCampaign, query)).campaign.state in FINAL:
            run(connection.call(_ACCESS.RevokeToken, RevokeTokenRequest(id=made.token.id)))


class _Broken:
    """Stands in for a launcher that cannot be loaded, so that the campaign gets the error."""

    def __init__(self, error: InvalidInput) -> None:
        self._error = error

    def _fail(self, *arguments: object, **keywords: object) -> NoReturn:
        raise self._error

    start = status = log = terminate = _fail
