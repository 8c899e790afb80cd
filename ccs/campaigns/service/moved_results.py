"""Translates the URLs of results that a client has moved. Stored tasks keep the old URLs."""

from collections.abc import Iterable, Sequence

from ccs.campaigns.service.open_campaign import OpenCampaign
from ccs.rpc.v1 import campaign_pb2 as pb


def stores_of(open_campaign: OpenCampaign) -> list[bytes]:
    moves = open_campaign.campaign.moves
    return [_moved(store, moves) for store in open_campaign.flow.definition.stores]


def move_inputs(open_campaign: OpenCampaign, task: pb.TaskSpec) -> None:
    if open_campaign.campaign.moves and open_campaign.flow.steps[task.step].after:
        _move(task.inputs, open_campaign.campaign.moves)


def move_outputs(history: pb.TaskHistory, moves: Sequence[pb.Move]) -> None:
    _move((output.file for output in history.outputs), moves)


def _move(files: Iterable[pb.File], moves: Sequence[pb.Move]) -> None:
    for file in files if moves else ():
        file.url = _moved(file.url, moves)


def _moved(url: bytes, moves: Sequence[pb.Move]) -> bytes:
    for move in moves:
        if url == move.source or url.startswith(move.source + b"/"):
            url = move.target + url.removeprefix(move.source)
    return url
