"""The planning manager's stream to the machine manager."""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

import grpc

from ccs.config.home import boot_time
from ccs.config.snapshot import to_json
from ccs.model.machine import Island
from ccs.model.schedule import Schedule, Verdict
from ccs.rpc.channels import channel
from ccs.rpc.handshake import VERSION
from ccs.rpc.internal import machine_pb2 as pb
from ccs.rpc.internal.agent_pb2 import News
from ccs.rpc.internal.machine_pb2_grpc import MachineStub
from ccs.rpc.internal.work_pb2 import Orders
from ccs.rpc.schedule import schedule_to_proto, verdict_from_proto


class LinkLost(Exception):
    pass


class MachineLink:
    def __init__(self, address: str, hear: Callable[["MachineLink", News | None], None]) -> None:
        """`hear` is called from another thread with the news, and with None at the end."""
        self._hear = hear
        self._outbox: SimpleQueue[pb.ToMachine | None] = SimpleQueue()
        self._verdicts: SimpleQueue[pb.Verdict | None] = SimpleQueue()
        self._channel = channel(address, internal=True)
        self._why_lost = ""
        self.losses: deque[News] = deque()
        """Reports of nodes that are down. The planning loop removes each as it handles it."""
        threading.Thread(target=self._listen, name="machine", daemon=True).start()

    def verify(self, schedule: Schedule) -> Verdict:
        """Ask for a verdict on a schedule, waiting for the machine manager to start if needed."""
        self._outbox.put(pb.ToMachine(verify=schedule_to_proto(schedule)))
        verdict = self._verdicts.get()
        if verdict is None:
            raise self.lost()
        return verdict_from_proto(verdict)

    def commit(self, schedule: Schedule, orders: Orders, island: Island | None = None) -> None:
        """Send a commit without waiting. If it is lost, the next link resends the whole state.

        The first commit on a link must carry `island`.
        """
        commit = pb.Commit(schedule=schedule_to_proto(schedule), orders=orders)
        config = to_json(island) if island else ""
        message = pb.ToMachine(version=VERSION, commit=commit, island=config, sent_at=boot_time())
        self._outbox.put(message)

    def lost(self) -> LinkLost:
        return LinkLost(self._why_lost)

    def close(self) -> None:
        self._outbox.put(None)
        self._channel.close()

    def _listen(self) -> None:
        try:
            stub = MachineStub(self._channel)
            for message in stub.Attach(iter(self._outbox.get, None), wait_for_ready=True):
                if message.HasField("verdict"):
                    self._verdicts.put(message.verdict)
                else:
                    if message.news.nodes_down:
                        self.losses.append(message.news)
                    self._hear(self, message.news)
        except grpc.RpcError as error:
            self._why_lost = error.details() or ""
        except ValueError:
            pass  # The channel was closed before the call began.
        finally:
            self._verdicts.put(None)
            self._hear(self, None)
