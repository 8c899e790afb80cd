"""What the commands of this host ask of its island manager."""

import logging

from ccs.config.charter import Charter
from ccs.config.home import Home
from ccs.config.snapshot import from_json
from ccs.managers.island.crew import Crew
from ccs.managers.island.registry import Registry
from ccs.model.errors import Refused
from ccs.model.hosts import fold_hosts
from ccs.model.machine import Island
from ccs.rpc.internal import supervisor_pb2 as pb
from ccs.rpc.internal.supervisor_pb2_grpc import SupervisorServicer
from ccs.rpc.keys import Keys, read

log = logging.getLogger(__name__)


class Supervisor(SupervisorServicer):
    def __init__(self, home: Home, crew: Crew) -> None:
        self._home = home
        self._crew = crew
        self.role = self.detail = ""
        self.registry: Registry | None = None
        """Only while this host is the head."""

    async def ListDaemons(
        self, request: pb.ListDaemonsRequest, context: object
    ) -> pb.ListDaemonsResponse:
        return pb.ListDaemonsResponse(
            daemons=self._crew.reports, role=self.role, detail=self.detail
        )

    async def Reload(self, request: pb.ReloadRequest, context: object) -> pb.Amended:
        declared = from_json(Island, request.declared)

        def reload(charter: Charter) -> Charter:
            if key := charter.needs_restart_for(declared):
                raise Refused(f"A change of {key} needs `ccs restart`. Nothing was changed.")
            return charter.with_config(declared, request.file)

        late = await self._registry().amend(reload)
        log.info("Reloaded the config.")
        return pb.Amended(late=late)

    async def Revoke(self, request: pb.RevokeRequest, context: object) -> pb.Amended:
        from ccs.rpc.certificates import name_of

        registry = self._registry()
        own = name_of(read(Keys(self._home).certificate)) if registry.charter.members else None
        if own in request.names:
            raise Refused(f"{own} is the head. Have a standby take over, and revoke it there.")
        late = await registry.amend(lambda charter: charter.without(request.names))
        log.info("Revoked %s.", fold_hosts(request.names))
        return pb.Amended(late=late)

    def _registry(self) -> Registry:
        if self.registry is None:
            raise Refused(f"This host is not the head: run it there. {self.detail}".strip())
        return self.registry
