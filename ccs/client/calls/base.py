"""What all calls need: a connection, and the ids and terms that their arguments mean."""

from collections.abc import Iterable
from functools import lru_cache
from typing import cast

from ccs.client import encode
from ccs.client.connection import Connection, methods
from ccs.model.terms import TERMS, Kind, Terms
from ccs.parsing.keywords import Options, Ref, each, read_terms
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub

ISLAND = methods(IslandServiceStub)
_BLANK = {kind: Terms(kind=kind) for kind in Kind}
_PLAIN = {str, int, bool, type(None)}
_OF_THE_MOMENT = {it.keyword for it in TERMS.values() if it.syntax in ("time", "id", "ids")}
"""What these options mean depends on the clock or on the island."""


class Calls:
    """The base of each service's coroutines."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._call = connection.call
        self._read_pages = connection.read_pages

    async def _get(self, request: Ref, *, patient: bool = False) -> api.GetRecordResponse:
        query = api.GetRecordRequest(target=encode.target(request))
        return await self._call(ISLAND.GetRecord, query, patient=patient)

    async def _id(self, request: Ref) -> int:
        target = encode.target(request)
        return (await self._get(request)).record.id if target.HasField("array_index") else target.id

    async def _ids(self, requests: Iterable[Ref]) -> list[int]:
        return [await self._id(request) for request in requests]

    async def _terms(self, options: Options, kind: Kind) -> pb.Terms:
        if _OF_THE_MOMENT.isdisjoint(options) and _PLAIN.issuperset(map(type, options.values())):
            return pb.Terms.FromString(_plain_terms(kind, *options.items()))
        terms, _ = await self._read_terms(options, _BLANK[kind])
        return convert.terms_to_proto(terms)

    async def _read_terms(self, options: Options, base: Terms) -> tuple[Terms, list[str]]:
        options = options.copy()
        for option in ("after", "after_any", "after_failure"):
            if (parents := options.get(option)) is not None:
                options[option] = await self._ids(each(parents))
        if (reservation := options.get("inside")) is not None:
            options["inside"] = await self._id(reservation)
        return read_terms(options, base)


@lru_cache(maxsize=4096)
def _plain_terms(kind: Kind, *options: tuple[str, object]) -> bytes:
    """Cache the parsed terms, since the jobs of a sweep mostly differ only in their commands."""
    terms, _ = read_terms(cast(Options, dict(options)), _BLANK[kind])
    return convert.terms_to_proto(terms).SerializeToString()
