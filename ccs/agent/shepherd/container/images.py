"""What kind of image a job has named, and which of the node's runtimes runs it."""

import enum
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from ccs.agent.job.spec import CannotStart, shown

APPTAINER, PODMAN = b"apptainer", b"podman"
_DOCKER = b"docker://"


class Kind(enum.Enum):
    APPTAINER_ONLY = enum.auto()
    """A SIF or SquashFS file, or a URL such as oras://..."""
    DIRECTORY = enum.auto()
    ARCHIVE = enum.auto()
    NAME = enum.auto()


_RUNTIMES = {
    Kind.APPTAINER_ONLY: (APPTAINER,),
    Kind.DIRECTORY: (APPTAINER, PODMAN),
    Kind.ARCHIVE: (PODMAN, APPTAINER),
    Kind.NAME: (PODMAN, APPTAINER),
}


class Image(NamedTuple):
    kind: Kind
    reference: bytes


def identify(image: bytes) -> Image:
    if not image.startswith(b"/"):
        name = image.removeprefix(_DOCKER)
        return Image(Kind.APPTAINER_ONLY if b"://" in name else Kind.NAME, name)
    try:
        mode = os.stat(image).st_mode
        if stat.S_ISDIR(mode):
            return Image(Kind.DIRECTORY, image)
        start = b""
        if stat.S_ISREG(mode):
            with open(image, "rb") as file:
                start = file.read(64)
    except OSError as error:
        raise CannotStart(
            f"the image {shown(image)} cannot be read ({str(error.strerror).lower()}); "
            "put it where the node can read it, or name another with --image",
            127 if isinstance(error, FileNotFoundError) else 126,
        ) from error
    if not start:
        raise not_an_image(image)
    is_apptainers = b"SIF_MAGIC" in start or start.startswith(b"hsqs")
    return Image(Kind.APPTAINER_ONLY if is_apptainers else Kind.ARCHIVE, image)


def not_an_image(path: bytes) -> CannotStart:
    return CannotStart(
        f"{shown(path)} is no image; --image takes a SIF or SquashFS file, a directory, "
        "an archive from `podman save` or `docker save`, or a name"
    )


def runtime_for(image: Image, search_path: bytes) -> bytes:
    """Return the path of the best runtime that the node has."""
    # Root's Podman would move the container out of the job's cgroup.
    names = _RUNTIMES[image.kind] if os.geteuid() else (APPTAINER,)
    if found := first_found(names, search_path):
        return found
    needed = " or ".join(name.decode() for name in names)
    other = "; Podman takes a name or an archive" if image.kind is Kind.APPTAINER_ONLY else ""
    if not os.geteuid():
        other = "; Podman is only for users other than root"
    raise CannotStart(
        f"the image {shown(image.reference)} needs {needed}, which is not on the PATH of the job "
        f"or its node; install it there, or add its directory to PATH before you submit{other}",
        127,
    )


def first_found(names: Iterable[bytes], search_path: bytes) -> bytes | None:
    places = [place for place in search_path.split(b":") if place.startswith(b"/")]
    files = (b"%s/%s" % (place, name) for name in names for place in places)
    return next((file for file in files if os.access(file, os.X_OK) and os.path.isfile(file)), None)


def with_registry(name: bytes) -> bytes:
    """Name the registry as Docker does. Debian's Podman has no default of its own."""
    first, slash, _ = name.partition(b"/")
    if slash and first == b"localhost":
        raise CannotStart(
            f"the node has no image {shown(name)}; build it there, or save it with "
            "`podman save -o FILE.tar` and give that file to --image",
            127,
        )
    return name if slash and (b"." in first or b":" in first) else b"docker.io/" + name
