"""Finds apps. An app is a launcher directory that also says what to run."""

import sys
from dataclasses import dataclass, replace

from ccs import launchers
from ccs.launchers import Launcher
from ccs.model.errors import InvalidInput

_KIND = "apps"
_OWN_ISLAND = "ccs"
_OF_LAUNCHERS = ("start", "status", "log", "terminate")


@dataclass(frozen=True, slots=True)
class App:
    scripts: Launcher
    """The app's files, with those of its launcher as the fallback."""
    launcher: str
    """The launcher's name. Empty if the island starts the app itself, with no script between."""

    @property
    def name(self) -> str:
        return self.scripts.name

    @property
    def title(self) -> str:
        return self.setting("title") or self.name

    @property
    def python(self) -> str:
        return str(self.scripts.options.get("python") or sys.executable)

    def setting(self, key: str) -> str:
        return str(self.scripts.metadata[""].get(key, ""))

    def section(self, name: str) -> dict[str, str]:
        return {key: str(it) for key, it in self.scripts.metadata.get(name, {}).items() if it}


def find_app(name: str, launcher: str | None = None) -> App:
    """`launcher` takes the place of the one that the app names."""
    own = launchers.find(name, _KIND)
    launcher = launcher or str(own.metadata[""].get("launcher", "")) or _OWN_ISLAND
    if launcher == _OWN_ISLAND and not any(map(own.file, _OF_LAUNCHERS)):
        return App(own, "")
    under = launchers.find(launcher)
    metadata = {
        title: under.metadata.get(title, {}) | own.metadata.get(title, {})
        for title in {*under.metadata, *own.metadata}
    }
    directories = [*own.directories, *under.directories]
    return App(replace(own, directories=directories, metadata=metadata), launcher)


def all_apps() -> dict[str, App | InvalidInput]:
    """Load all apps. A broken app is returned as its error, so that it hides no other."""
    found: dict[str, App | InvalidInput] = {}
    for name in launchers.names(_KIND):
        try:
            found[name] = find_app(name)
        except InvalidInput as error:
            found[name] = error
    return found
