"""Loads gRPC and protobuf without the parts that no blocking call uses.

Those are half of the time that the two take to load. Each still loads on its first use.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_UNUSED = {
    "grpc": ("asyncio", "grpc.aio"),
    "google.protobuf.descriptor_pb2": ("google.protobuf.internal.python_message",),
}


def import_grpc() -> None:
    """The stand-ins are in `sys.modules` only meanwhile, so nobody else gets one."""
    for module, unused in _UNUSED.items():
        stand_ins = [_StandIn(name) for name in unused if name not in sys.modules]
        sys.modules.update({it.__name__: it for it in stand_ins})
        try:
            importlib.import_module(module)
        finally:
            for stand_in in stand_ins:
                stand_in.step_aside()


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # The import system is looking it over.
            raise AttributeError(name)
        self.step_aside()
        return getattr(importlib.import_module(self.__name__), name)

    def step_aside(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
