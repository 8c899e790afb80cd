"""The command line that runs a program in Apptainer."""

import os

from ccs.agent.shepherd.container import images
from ccs.agent.shepherd.container.children import Invocation
from ccs.agent.shepherd.container.contents import mount_option
from ccs.agent.shepherd.container.context import Context
from ccs.agent.shepherd.container.images import Kind


def prepare(context: Context) -> Invocation:
    contents = context.contents
    # Without --no-eval, a shell would expand the values of the imposed variables.
    options = [b"--no-eval", b"--no-mount=cwd,tmp", b"--pwd=" + contents.directory]
    home = contents.home if contents.home and b":" not in contents.home else None
    options.append(b"--home=" + home if home else b"--no-home")
    options += (mount_option(it) for it in contents.mounts if it.destination != home)
    if context.image.kind is not Kind.DIRECTORY and not os.access("/dev/fuse", os.R_OK | os.W_OK):
        options.append(b"--unsquash")  # Apptainer would try to mount the image, and give up.
    if not os.geteuid():
        options += b"--userns", b"--no-privs"  # Root's container gets no more than a user's.
    if contents.nvidia_gpus:
        options.append(b"--nv")  # All of /dev is there, so the GPUs keep their numbers.
    if contents.has_amd_gpus:
        options.append(b"--rocm")
    command = [b"--quiet", b"exec", *options, _source(context), *context.program.arguments]
    return Invocation([context.runtime, *command], _environment(context))


def _source(context: Context) -> bytes:
    kind, reference = context.image
    if kind is Kind.NAME:
        return b"docker://" + images.with_registry(reference)
    return context.archive() if kind is Kind.ARCHIVE else reference


def _environment(context: Context) -> dict[bytes, bytes]:
    """Apptainer passes its variables on, but for PATH and LD_LIBRARY_PATH. The image's win."""
    contents, outside = context.contents, context.program.environment
    environment = dict(contents.inherited)
    if (
        b"APPTAINER_CONTAINER" in outside
    ):  # It was submitted in a container, whose mounts these are.
        environment.pop(b"APPTAINER_BIND", None)
        environment.pop(b"SINGULARITY_BIND", None)
    for name, value in contents.imposed.items():
        if name not in (b"HOME", b"PWD"):  # Apptainer sets these from its options.
            environment[b"APPTAINERENV_" + name] = value
        if not name.startswith(b"LD_"):
            environment[name] = value  # For a wrapper.
    if b"LD_LIBRARY_PATH" in outside and b"LD_LIBRARY_PATH" not in contents.imposed:
        environment[b"LD_LIBRARY_PATH"] = outside[b"LD_LIBRARY_PATH"]
    # Without FUSE, Apptainer unpacks the image there, and after SIGKILL it would stay.
    temporary = os.fsencode(context.state)
    return environment | {b"PATH": context.runtime_path, b"APPTAINER_TMPDIR": temporary}
