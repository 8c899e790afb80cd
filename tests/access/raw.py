"""The calls of ccs.v1 without the SDK, which would check, wait and retry."""

import contextlib
import importlib
import pkgutil

import grpc
import psutil
from google.protobuf.message_factory import GetMessageClass

import ccs.rpc.v1

METHODS = {
    method.name: method
    for module in pkgutil.iter_modules(ccs.rpc.v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(
        f"ccs.rpc.v1.{module.name}"
    ).DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def request_for(name, /, **fields):
    return GetMessageClass(METHODS[name].input_type)(**fields)


def begin(channel, name, request, metadata=(), timeout=60):
    """A message or its bytes go out. Any call is taken for a stream."""
    method = METHODS[name]
    call = channel.unary_stream(
        f"/{method.containing_service.full_name}/{name}",
        response_deserializer=GetMessageClass(method.output_type).FromString,
    )
    data = request if isinstance(request, bytes) else request.SerializeToString()
    return call(data, timeout, metadata)


def send(channel, name, request, metadata=(), timeout=60):
    """The name of the status, and the first answer or else the error's text."""
    answers = begin(channel, name, request, metadata, timeout)
    try:
        return "OK", next(answers, None)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    finally:
        answers.cancel()


@contextlib.contextmanager
def stopped(island, manager):
    process = psutil.Process(island.pids()[manager])
    process.suspend()
    try:
        yield
    finally:
        process.resume()
