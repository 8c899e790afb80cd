"""The service through which commands on this host control its island manager."""

import logging

from ccs.config.cluster_config import ClusterConfig
from ccs.config.home import Home
from ccs.config.snapshot import from_json
from ccs.managers.island.config_registry import ConfigRegistry
from ccs.managers.island.daemon_set import DaemonSet
from ccs.model.errors import Refused
from ccs.model.hosts import fold_hosts
from ccs.model.machine import Island
from ccs.rpc.internal import supervisor_pb2 as pb
from ccs.rpc.internal.supervisor_pb2_grpc import SupervisorServicer
from ccs.rpc.keys import Keys, read

log = logging.getLogger(__name__)


class ControlService(SupervisorServicer):
    def __init__(self, home: Home, daemon_set: DaemonSet) -> None:
        self._home = home
        self._daemon_set = daemon_set
        self.role = self.detail = ""
        self.registry: ConfigRegistry | None = None
        """This is set only while this host is the head."""

    async def ListDaemons(
        self, request: pb.ListDaemonsRequest, context: object
    ) -> pb.ListDaemonsResponse:
        return pb.ListDaemonsResponse(
            daemons=self._daemon_set.reports, role=self.role, detail=self.detail
        )

    async def Reload(self, request: pb.ReloadRequest, context: object) -> pb.Amended:
        declared = from_json(Island, request.declared)

        def reload(cluster_config: ClusterConfig) -> ClusterConfig:
            if key := cluster_config.needs_restart_for(declared):
                raise Refused(f"A change of {key} needs `ccs restart`. Nothing was changed.")
            return cluster_config.with_config(declared, request.file)

        late = await self._registry().amend(reload)
        log.info("Reloaded the config.")
        return pb.Amended(late=late)

    async def Revoke(self, request: pb.RevokeRequest, context: object) -> pb.Amended:
        from ccs.rpc.certificates import name_of

        registry = self._registry()
        is_cluster = registry.cluster_config.members
        own = name_of(read(Keys(self._home).certificate)) if is_cluster else None
        if own in request.names:
            raise Refused(f"{own} is the head. Have a standby take over, and revoke it there.")
        late = await registry.amend(lambda it: it.without(request.names), ends_work=True)
        log.info("Revoked %s.", fold_hosts(request.names))
        return pb.Amended(late=late)

    async def Readmit(self, request: pb.ReadmitRequest, context: object) -> pb.Amended:
        names, rights = request.names, request.rights
        late = await self._registry().amend(lambda it: it.confirming(names, rights=rights))
        return pb.Amended(late=late)

    def _registry(self) -> ConfigRegistry:
        if self.registry is None:
            raise Refused(f"This host is not the head: run it there. {self.detail}".strip())
        return self.registry
