"""A container as users write it: `--image IMAGE` and `--mount SRC[:DST[:ro]]`."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple, TypedDict

from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted
from ccs.parsing.command import StrPath, directory

NO_IMAGE = "none"
_SUFFIXES = (".sif", ".simg", ".sqsh", ".sqfs", ".squashfs", ".tar", ".tar.gz", ".tgz")
_ARCHIVE = re.compile(r"(docker|oci)-archive:(//)?")


class ContainerOptions(TypedDict, total=False):
    """`image` is a name, a path, or "none". Each `mount` is SRC[:DST[:ro]].

    `image_workdir` is the working directory inside, and `image_env` names further variables whose
    values win over the image's, as those of `env` do.
    """

    image: StrPath | None
    mount: StrPath | Iterable[StrPath] | None
    mount_home: bool | None
    image_workdir: str | None
    image_env: Iterable[str] | None


class Mount(NamedTuple):
    source: bytes
    destination: bytes
    read_only: bool


def parse_image(image: StrPath) -> bytes:
    """Return an absolute path or a name. A directory ./python does not hide the name `python`."""
    text = os.fspath(image)
    if not text:
        raise InvalidInput("--image is empty. Give a name or a path, or `none`.")
    if image == NO_IMAGE:
        return b""
    if prefix := _ARCHIVE.match(text):
        return directory(text[prefix.end() :])
    is_root = any(os.path.lexists(f"{text}/{each}") for each in ("bin/sh", ".singularity.d"))
    is_file = text.endswith(_SUFFIXES) and "://" not in text
    is_path = text.startswith(("/", ".", "~")) or text.endswith("/") or not isinstance(image, str)
    return directory(text) if is_path or is_file or is_root else os.fsencode(text)


def parse_mount(mount: StrPath) -> Mount:
    source, *rest = os.fspath(mount).split(":")
    mode = rest.pop() if rest and rest[-1] in ("ro", "rw") else "rw"
    if not source or len(rest) > 1 or (rest and not rest[0].startswith("/")):
        raise InvalidInput(
            f"{quoted(os.fspath(mount))} is not SRC[:DST[:ro]] with an absolute DST, "
            "such as data:/data:ro."
        )
    path = directory(source)
    return Mount(path, os.fsencode(os.path.normpath(rest[0])) if rest else path, mode == "ro")
