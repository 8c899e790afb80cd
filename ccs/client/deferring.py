"""Loads gRPC without its asyncio half, which no blocking call uses.

That half, with asyncio itself, is nearly half of `import grpc`. It still loads on its first use.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_DEFERRED = ("asyncio", "grpc.aio")


def import_grpc() -> None:
    """The stand-ins are in `sys.modules` only meanwhile, so nobody else gets one."""
    stand_ins = [_StandIn(name) for name in _DEFERRED if name not in sys.modules]
    sys.modules.update({it.__name__: it for it in stand_ins})
    try:
        importlib.import_module("grpc")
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
