"""Prometheus metrics of the island. No label names a user, a request or a node."""

import logging
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from http.server import ThreadingHTTPServer
from importlib.metadata import version

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric

from ccs.engine.events import Decisions
from ccs.managers.planning.notify import CHANNELS
from ccs.model.errors import CcsError
from ccs.model.history import EventKind
from ccs.model.machine import Island, NodeState
from ccs.model.operations import Metrics
from ccs.model.states import State
from ccs.model.time import DAY, HOUR, MINUTE
from ccs.store.outbox import Outbox
from ccs.store.reader import UNFINISHED, Reader

log = logging.getLogger(__name__)

_CLIENT_SECONDS = 10
_MIB = 1024 * 1024
_NODE_STATES = ("up", "down", "drained", "unwell")


class Figures:
    """Counts this process's cycles, and reads the gauges from the store at each scrape."""

    def __init__(
        self, island: Callable[[], Island], store: Reader, outbox: Outbox, epoch: int
    ) -> None:
        self._island, self._store, self._outbox, self._epoch = island, store, outbox, epoch
        self._version = version("ccs-planner")
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = prometheus.CollectorRegistry()
        self._events = prometheus.Counter(
            "ccs_events", "Lines added to the history of requests.", ["what"], registry=registry
        )
        self._ended = prometheus.Counter(
            "ccs_ended", "Requests that have ended.", ["state"], registry=registry
        )
        self._cycles = prometheus.Histogram(
            "ccs_cycle_seconds", "Time to plan and commit a cycle.", registry=registry
        )
        self._waits = prometheus.Histogram(
            "ccs_wait_seconds",
            "Time from submit to a job's first start.",
            buckets=(1, 10, MINUTE, 10 * MINUTE, HOUR, 4 * HOUR, DAY, 7 * DAY),
            registry=registry,
        )
        for what in EventKind:  # A rate misses the first step of a series that begins at 1.
            self._events.labels(what)
        for state in set(State).difference(UNFINISHED):
            self._ended.labels(state)
        prometheus.ProcessCollector(namespace="ccs_planning", registry=registry)
        registry.register(self)

    def count(self, decisions: Decisions, seconds: float | None) -> None:
        for (what, state), count in Counter((n.what, n.state) for n in decisions.notes).items():
            self._events.labels(what).inc(count)
            if what is EventKind.ENDED:
                self._ended.labels(state).inc(count)
        for job, *_ in decisions.starts:
            if job.attempt == 1 and job.started is not None:
                self._waits.observe(job.started - job.submitted)
        if seconds is not None:
            self._cycles.observe(seconds)

    def collect(self) -> Iterator[Metric]:
        yield _gauge("ccs_info", "The version of ccs.", "version", {self._version: 1})
        yield GaugeMetricFamily("ccs_epoch", "It grows at each change of head.", self._epoch)
        try:
            stored = list(self._stored())
        except CcsError as error:
            log.warning("%s", error)
            stored = []
        yield GaugeMetricFamily("ccs_store_up", "Whether the store can be read.", bool(stored))
        yield from stored

    def _stored(self) -> Iterator[Metric]:
        island = self._island()
        requests = {state.value: 0 for state in UNFINISHED} | self._store.unfinished()
        yield _gauge("ccs_requests", "Unfinished requests.", "state", requests)
        states = {name: _word(state) for name, state in self._store.nodes(island).items()}
        nodes = dict.fromkeys(_NODE_STATES, 0) | Counter(states.values())
        yield _gauge("ccs_nodes", "Nodes.", "state", nodes)
        sizes = {node.name: (node.cpus, len(node.gpus), node.memory_mib) for node in island.nodes}
        held = self._store.held()
        for place, (name, unit) in enumerate([("cpus", 1), ("gpus", 1), ("memory_bytes", _MIB)]):
            amounts = {
                "configured": unit * sum(size[place] for size in sizes.values()),
                "up": unit * sum(sizes[node][place] for node in sizes if states[node] == "up"),
                "allocated": unit * held[place],
            }
            yield _gauge(f"ccs_{name}", "Of all nodes, of those up, and held.", "of", amounts)
        owed = {channel: self._outbox.owed(channel) for channel in CHANNELS}
        yield _gauge("ccs_notices_owed", "Notices not yet delivered.", "channel", owed)


def _word(state: NodeState) -> str:
    return next((word for word in _NODE_STATES[1:] if getattr(state, word)), "up")


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


class Endpoint(ThreadingHTTPServer):
    """The HTTP server. Unlike prometheus_client's own, a silent client blocks no other client."""

    def __init__(self, settings: Metrics, figures: Figures) -> None:
        class Handler(prometheus.MetricsHandler):
            registry = figures.registry
            timeout = _CLIENT_SECONDS

        tls = None
        if settings.certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(settings.certificate, settings.key, password="")
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        super().__init__((settings.host, settings.port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, name="metrics", daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("A scrape failed.", exc_info=True)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
