"""The compiled kernel: the modules that have a `.pxd` file, which gives C types to their source.

`setup.py` builds them into a directory that is named after a checksum of that source. So a build
is found only while it is whole and up to date, and otherwise the source runs as it is.
"""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec

_ROOT = os.path.dirname(__file__)
_PACKAGES = ("engine", "planner")
_PREFIXES = tuple(f"ccs.{package}." for package in _PACKAGES)


def modules() -> list[str]:
    """As paths within ccs, without a suffix."""
    return [
        f"{package}/{name.removesuffix('.pxd')}"
        for package in _PACKAGES
        for name in sorted(os.listdir(f"{_ROOT}/{package}"))
        if name.endswith(".pxd")
    ]


def directory() -> str:
    """Within ccs: where a build of the present source belongs."""
    import zlib

    checksum = 0
    for module in modules():
        for suffix in ".py", ".pxd":
            with open(f"{_ROOT}/{module}{suffix}", "rb") as source:
                checksum = zlib.crc32(source.read(), checksum)
    return f"compiled/of_{checksum:08x}"


def is_declined() -> bool:
    return os.environ.get("CCS_KERNEL") == "python"


def built() -> dict[str, str]:
    """The file of each module, by its name: all or none, since they call each other in C."""
    if is_declined() or not os.path.isdir(f"{_ROOT}/compiled"):
        return {}
    home = f"{_ROOT}/{directory()}"
    files = {
        f"ccs.{it.replace('/', '.')}": f"{home}/{it}{EXTENSION_SUFFIXES[0]}" for it in modules()
    }
    return files if all(map(os.path.isfile, files.values())) else {}


class _Finder:
    """It looks for a build only once the planner is imported, which most processes never do."""

    _files: dict[str, str] | None = None

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIXES):
            return None
        if self._files is None:
            self._files = built()
        file = self._files.get(name)
        return ModuleSpec(name, ExtensionFileLoader(name, file), origin=file) if file else None


def prefer_compiled() -> None:
    sys.meta_path.insert(0, _Finder())
