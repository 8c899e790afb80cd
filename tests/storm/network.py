"""gRPC's streams. Messages keep their order, but come late or twice, and a break loses the last."""

import asyncio
from collections import deque

import grpc

from ccs.rpc.internal import agent_pb2, machine_pb2, planning_pb2
from tests.storm.threads import Queue, Thread

_END = object()
_MAY_REPEAT = ("call", "adopt", "order", "forget", "finish", "news")
"""All that is also said again on a new stream. Verdicts and answers belong to their own."""


def step_of(message):
    """The step of the planning cycle that sending this is, if any."""
    match message:
        case planning_pb2.UserCalls() if message.calls:
            return "call"
        case machine_pb2.ToMachine() if message.island:
            return "recover"
        case machine_pb2.ToMachine():
            return "propose" if message.HasField("verify") else "adopt"
        case machine_pb2.FromMachine():
            return "verify" if message.HasField("verdict") else "news"
        case agent_pb2.ToAgent() if message.orders.starts:
            return "order"
        case agent_pb2.ToAgent() if message.orders.forgets:
            return "forget"
        case agent_pb2.FromAgent() if message.finishes:
            return "finish"
        case planning_pb2.Update() if message.replies:
            return "answer"
    return None


class Network:
    def __init__(self, world, is_traced=False):
        self.world = world
        self.is_traced = is_traced
        self.lateness = world.random.choice([0, 0.01, 0.05])
        self.repetition = world.random.choice([0, 0.02, 0.1])
        self.streams = []
        self._servers = {}
        self._dialling = []

    def listen(self, address, handler):
        self._servers[address] = self.world.current, handler
        self.connect_the_waiting()

    def dial(self, stream):
        self._dialling.append(stream)
        self.connect_the_waiting()

    def connect_the_waiting(self):
        waiting, self._dialling = self._dialling, []
        for stream in waiting:
            server, handler = self._servers.get(stream.address, (None, None))
            if stream.is_over:
                continue
            if server and server.is_alive and not stream.client.host.is_cut_off:
                stream.connect(server, handler)
            else:
                self._dialling.append(stream)


class Channel:
    """Takes the place of both kinds of gRPC's, beneath the generated stubs."""

    def __init__(self, network, address, **_):
        self._network, self._address = network, address
        self._streams = []

    def stream_stream(self, *_, **__):
        def call(requests, **_):
            self._streams.append(stream := Stream(self._network, self._address, requests))
            return stream

        return call

    def unary_unary(self, *_, **__):
        """Nothing here makes such a call."""

    unary_stream = unary_unary

    def close(self):
        for stream in self._streams:
            stream.cancel()


class Stream:
    """One call. It is the client's iterator of replies, and the server's context."""

    def __init__(self, network, address, requests):
        self.network, self.address = network, address
        self.client, self.server = network.world.current, None
        self.is_over = False
        self._requests = requests
        self._is_async = hasattr(requests, "__aiter__")
        self._replies = _AsyncQueue(self.client) if self._is_async else Queue()
        self._sender = None
        self.client.at_death[self] = self.cancel
        network.dial(self)

    def __str__(self):
        return f"the stream from {self.client.name} to {self.server.name}"

    def connect(self, server, handler):
        self.server = server
        self.network.streams.append(self)
        requests = _AsyncQueue(server)
        self._up = _Wire(self.network, self.client, server, requests)
        self._down = _Wire(self.network, server, self.client, self._replies)
        self._handler = server.create_task(self._down.pump(handler(requests, self)))
        self._handler.add_done_callback(lambda _: self.end())
        server.at_death[self] = self.cancel
        if self._is_async:
            self._sender = self.client.create_task(self._up.pump(self._requests))
        else:
            Thread(self.client, lambda: [*map(self._up.send, self._requests)]).start()

    def cancel(self):
        self.end(loses=self.network.world.mishap(0.5))

    def end(self, loses=False, client_hears_in=0, server_hears_in=0):
        """With `loses`, what is on its way never arrives."""
        if self.is_over:
            return
        self.is_over = True
        if self.server is None:
            self._hang_up()
            return
        self.network.streams.remove(self)
        self._up.close(loses, server_hears_in, self._handler.cancel)
        self._down.close(loses, client_hears_in, self._hang_up)

    def stall(self, seconds):
        self.network.world.random.choice([self._up, self._down]).delay(seconds)

    def _hang_up(self):
        self._replies.put(_END)
        if self._sender:
            self._sender.cancel()

    def __iter__(self):
        yield from iter(self._replies.get, _END)
        raise _broken()

    def __aiter__(self):
        return self._replies

    def peer(self):
        return f"ipv4:10.0.0.{self.client.host.name[1:]}:1"

    def auth_context(self):
        return {"x509_pem_cert": [self.client.host.name]}


class _Wire:
    """One direction of a stream."""

    def __init__(self, network, sender, receiver, queue):
        self._network, self._world = network, network.world
        self._sender, self._receiver, self._queue = sender, receiver, queue
        self._last_arrival = 0
        self._is_open, self._is_cut = True, False

    async def pump(self, messages):
        async for message in messages:
            self.send(message)

    def send(self, message):
        if not (self._is_open and self._sender.is_alive):
            return
        world, step = self._world, step_of(message)
        if step and self._network.is_traced:
            text = " ".join(str(message).split())[:1000]
            world.tell(self._sender.name, f"-> {self._receiver.name}: {text}")
        is_late = world.mishap(self._network.lateness)
        self.delay(world.random.random() * (2 if is_late else 0.01))
        is_repeated = step in _MAY_REPEAT and world.mishap(self._network.repetition)
        for _ in range(1 + is_repeated):
            copy = message.FromString(message.SerializeToString())
            self._receiver.call_at(self._last_arrival, self._arrive, copy)
        if is_late or is_repeated:
            world.seen["message: repeated" if is_repeated else "message: late"] += 1
        world.step(step)

    def delay(self, seconds):
        self._last_arrival = max(self._last_arrival, self._world.now + seconds)

    def close(self, loses, seconds, tell_receiver):
        self._is_open, self._is_cut = False, loses
        self.delay(seconds)
        self._receiver.call_at(self._last_arrival + 0.01, tell_receiver)

    def _arrive(self, message):
        if self._is_cut:
            self._world.seen["message: lost"] += 1
        else:
            self._queue.put(message)


class _AsyncQueue:
    def __init__(self, process):
        self._process = process
        self._items = deque()
        self._stirred = None

    def put(self, item):
        self._items.append(item)
        if self._stirred and not self._stirred.done():
            self._stirred.set_result(None)

    def __aiter__(self):
        return self

    async def __anext__(self):
        if not self._items:
            self._stirred = asyncio.Future(loop=self._process)
            await self._stirred
        if (item := self._items.popleft()) is _END:
            raise _broken()
        return item


def _broken():
    nothing = grpc.aio.Metadata()
    return grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, nothing, nothing, "the stream broke")
