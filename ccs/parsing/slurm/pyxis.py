"""The options of NVIDIA's Pyxis plug-in, such as --container-image, as the SDK's keywords."""

import re

from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted
from ccs.parsing.container import ContainerOptions, parse_mount
from ccs.parsing.slurm.getopt import Given, items, read

# Enroot's URI: [docker://][USER@][REGISTRY#]IMAGE[:TAG]
_REGISTRY = re.compile(r"(?:docker://)?(?:[^@/#]+@)?([\w][\w.:-]*)#")
_HARMLESS_FLAGS = {"rw", "bind", "rbind", "private", "rprivate", "x-create=auto"}


def container(given: Given) -> ContainerOptions:
    """Translate the options that are given. Without an image, Pyxis ignores the others too."""
    if not (image := given.get("container-image")):
        if "container-name" in given:
            raise InvalidInput(
                "--container-name cannot be honoured: ccs keeps no container from one step to the "
                "next. Give --container-image each time."
            )
        return {}
    if registry := _REGISTRY.match(image):
        image = f"{registry[1]}/{image[registry.end() :]}"
    options = ContainerOptions(image=image)
    if mounts := read(given, "container-mounts", _mounts):
        options["mount"] = mounts
    if "container-workdir" in given:
        options["image_workdir"] = given["container-workdir"]
    if "container-env" in given:
        options["image_env"] = items(given["container-env"])
    if "no-container-mount-home" in given:
        options["mount_home"] = False
    return options


def _mounts(text: str) -> list[str]:
    mounts = []
    for each in filter(None, text.split(",")):
        paths, flags = each.split(":")[:2], set("+".join(each.split(":")[2:]).split("+")) - {""}
        if unknown := flags - _HARMLESS_FLAGS - {"ro"}:
            raise InvalidInput(f"{quoted(min(unknown))} cannot be honoured: ccs has ro and rw.")
        mounts.append(":".join(paths) + (":ro" if "ro" in flags else ""))
        parse_mount(mounts[-1])
    return mounts
