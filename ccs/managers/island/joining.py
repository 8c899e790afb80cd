"""Admits invited hosts to the cluster, and renews its members' certificates."""

import logging
import time
from typing import Any

from ccs.config.cluster_config import ClusterConfig, checked_address, view_of
from ccs.config.home import Home, write_atomically
from ccs.config.snapshot import to_json
from ccs.managers.island.config_registry import ConfigRegistry
from ccs.model.errors import InvalidInput
from ccs.model.gpu import Gpu
from ccs.model.head import Member
from ccs.model.limits import MAX_MEMORY_MIB, MAX_NODE_CPUS, MAX_NODE_GPUS
from ccs.rpc import audit, certificates
from ccs.rpc.handshake import check_agent_version
from ccs.rpc.internal import joining_pb2 as pb
from ccs.rpc.internal.joining_pb2_grpc import JoiningServicer
from ccs.rpc.invitation import check_secret
from ccs.rpc.keys import Keys, read
from ccs.rpc.server import address_of

log = logging.getLogger(__name__)


class Joining(JoiningServicer):
    def __init__(self, home: Home, registry: ConfigRegistry) -> None:
        self._home = home
        self._registry = registry
        self._keys = keys = Keys(home)
        self._member(*certificates.holder_of(read(keys.certificate)))  # A revoked head stays out.
        self._authority = certificates.Authority(read(keys.authority), read(keys.authority_key))
        own = self._authority.for_server(read(keys.key), registry.island.head.addresses)
        write_atomically(keys.server_certificate, own)

    async def Join(self, request: pb.JoinRequest, context: Any) -> pb.JoinResponse:
        registry, origin = self._registry, address_of(context)
        standby = check_secret(self._keys, registry.cluster_config.revocations, request.secret)
        check_agent_version(request.version)
        new = _member(request, checked_address(request.address or origin) if standby else None)

        def admit(cluster_config: ClusterConfig) -> ClusterConfig:
            # The invitation may have expired while this change waited.
            check_secret(self._keys, cluster_config.revocations, request.secret)
            return cluster_config.with_member(new)

        await registry.amend(admit)
        island, member = registry.island, self._member(new.name, new.key)
        details = f"{member.name} from {origin}, as {' and '.join(member.roles)}"
        log.info("Joined: %s.", details)
        audit.report(self._home, "(invitation)", "JoinHost", details)
        node = next((node for node in island.nodes if node.name == member.name), None)
        return pb.JoinResponse(
            certificate=self._certify(request.request),
            view=to_json(view_of(island, member, node if member.cpus else None)),
            authority_key=read(self._keys.authority_key) if standby else b"",
            charter=to_json(registry.cluster_config) if standby else "",
        )

    async def Renew(self, request: pb.RenewRequest, context: object) -> pb.RenewResponse:
        """Renew a certificate. The host's key is the proof, so an expired one is no obstacle."""
        self._member(*certificates.requester(request.request))
        return pb.RenewResponse(certificate=self._certify(request.request))

    def _member(self, name: str, key: str) -> Member:
        return self._keys.member_with_key(self._registry.island, name, key)

    def _certify(self, request: bytes) -> bytes:
        return self._authority.for_host(request, self._registry.island.head.certificate_lifetime)


def _member(request: pb.JoinRequest, standby_address: str | None) -> Member:
    name, key = certificates.requester(request.request)
    if standby_address:
        return Member(name, key, int(time.time()), is_head=True, address=standby_address)
    gpus = tuple(Gpu(gpu.model, gpu.memory_mib) for gpu in request.gpus)
    if not (
        request.cpus <= MAX_NODE_CPUS
        and bool(request.cpus) <= request.memory_mib <= MAX_MEMORY_MIB
        and len(gpus) <= MAX_NODE_GPUS
        and all(0 < len(gpu.model) <= 100 and gpu.model.isprintable() for gpu in gpus)
        and all(gpu.memory_mib <= MAX_MEMORY_MIB for gpu in gpus)
    ):
        raise InvalidInput(
            f"A node needs memory, and has at most {MAX_NODE_CPUS:,} CPUs and "
            f"{MAX_NODE_GPUS:,} GPUs."
        )
    return Member(name, key, int(time.time()), False, None, request.cpus, request.memory_mib, gpus)
