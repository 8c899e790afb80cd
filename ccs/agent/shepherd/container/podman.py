"""The command line that runs a program in Podman.

A plain `podman run IMAGE` would do in a login, but not in a job. It shares a pause process with the
user's other containers, keeps its state in /run/user, which goes at logout, and leaves a stored
container after SIGKILL. So the user's store only holds images here. The image is mounted in a
namespace of the container's own, and runs as a `--rootfs` with a store and a pause process that
nothing else uses.
"""

import json
import os

from ccs.agent.job.spec import CannotStart, Mount, shown
from ccs.agent.linux import cgroup
from ccs.agent.shepherd.container import children, images
from ccs.agent.shepherd.container.children import Answer, Invocation
from ccs.agent.shepherd.container.contents import mount_option
from ccs.agent.shepherd.container.context import Context
from ccs.agent.shepherd.container.images import Kind
from ccs.agent.spool import File

_CONFIG = """\
[containers]
pids_limit = 0
[engine]
static_dir = "{state}/libpod"
volume_path = "{state}/volumes"
image_copy_tmp_dir = "{state}"
lock_type = "file"
events_logger = "none"
cgroup_manager = "cgroupfs"
[network]
network_config_dir = "{state}/networks"
"""
_MOUNT_IMAGE = (
    b'root=$("$1" "$2" "$3" "$4" image mount "$5") && ln -s "$root" "$6" && shift 6 && exec "$@"'
)
_PROTECT_CGROUPS = (
    b"for each in $(findmnt -nr -t cgroup,cgroup2 -o TARGET); "
    b'do mount -n -o remount,bind,ro "$each" || exit; done; exec "$@"'
)
"""runc has no option to leave cgroups alone, but does so where they are read-only."""
_OPTIONS = (
    # The container stays in the job's cgroup, and sees the node as any other job does.
    b"--cgroups=no-conmon --ulimit=host --cgroupns=host --pid=host --network=host --uts=host "
    # The user is called root inside. Any other name would leave files that the user cannot remove.
    b"--user=0:0 --cap-drop=all --security-opt=no-new-privileges --security-opt=label=disable "
    b"--group-add=keep-groups --sig-proxy=false --systemd=false --sdnotify=ignore "
    # A wrapper, which runs outside, may set these.
    b"--env=CCS_* --env=SLURM*"
).split()
_DEFAULTS = {
    b"PATH": b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    b"OMPI_ALLOW_RUN_AS_ROOT": b"1",
    b"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": b"1",
}
_SHARED_MEMORY = Mount(b"/dev/shm", b"/dev/shm")
"""MPI's ranks on one node talk through this."""
_LONGEST_LINE = 60_000
"""Podman reads a file of variables in lines of at most 64 KiB."""


def prepare(context: Context) -> Invocation:
    File(f"{context.state}/containers.conf").write(_CONFIG.format(state=context.state).encode())
    environment, root = _own_environment(context), context.file("image")
    oci_runtime = _oci_runtime(context)
    podman = [context.runtime, b"--runtime=" + oci_runtime, b"--log-level=error"]
    of_user = [*podman, b"--runroot=" + context.file("images")]

    # Each part of the command sets something up, and then runs the rest. Their mounts go when
    # the namespace of `podman unshare` does.
    command = [*of_user, b"unshare"]
    if context.image.kind is Kind.DIRECTORY:
        os.symlink(context.image.reference, root)
        of_image: dict[bytes, bytes] = {}
    else:
        id, of_image = _Store(context, Invocation(of_user, environment)).get()
        command += b"/bin/sh", b"-c", _MOUNT_IMAGE, b"sh", *of_user, id, root

    # Podman's own --cgroups=disabled would force a PID namespace. There the program is process 1,
    # which ignores SIGTERM and takes its children with it.
    if oci_runtime.endswith(b"/crun"):
        command += *podman, b"--runtime-flag=cgroup-manager=disabled"
    else:
        command += b"/bin/sh", b"-c", _PROTECT_CGROUPS, b"sh", *podman
    command += b"--root=" + context.file("store"), b"--runroot=" + context.file("run")
    command += b"--storage-driver=vfs", b"--runtime-flag=root=" + context.file("oci")

    named, in_environment = _pass_variables(context, of_image)
    command += b"run", *_OPTIONS, *_process_options(context), *_gpu_options(context), *named
    if context.program.environment.get(b"PMI_FD") == b"3":
        command += b"--preserve-fds=1", mount_option(_SHARED_MEMORY)
    command += map(mount_option, context.contents.mounts)
    command += b"--rootfs", root + b":O", *context.program.arguments
    return Invocation(command, environment | in_environment)


def _oci_runtime(context: Context) -> bytes:
    """Prefer crun, which keeps a user's groups. It refuses controllers of both cgroup versions."""
    is_hybrid = bool(cgroup.read("/sys/fs/cgroup/unified/cgroup.controllers"))
    names = [b"runc"] if is_hybrid else [b"crun", b"runc"]
    if found := images.first_found(names, context.runtime_path):
        return found
    needed = "runc, since the node mixes cgroup versions" if is_hybrid else "crun or runc"
    raise CannotStart(f"Podman needs {needed}; install that, or use a SIF file with Apptainer", 127)


class _Store:
    """The user's own images on this node."""

    def __init__(self, context: Context, podman: Invocation) -> None:
        self._context = context
        self._podman = podman

    def get(self) -> tuple[bytes, dict[bytes, bytes]]:
        """Return the image's id and variables. It is loaded or pulled first, if need be."""
        kind, name = self._context.image
        if kind is Kind.ARCHIVE:
            found = self._inspect(self._pull(self._context.archive()))
        elif not (found := self._inspect(name)).is_ok and "image not known" in found.complaint:
            found = self._inspect(self._pull(images.with_registry(name)))
        if not found.is_ok:
            raise CannotStart(
                f"Podman cannot open the image {shown(name)} ({found.complaint}); "
                "`podman info` on the node shows whether Podman works for you"
            )
        try:
            [image] = json.loads(found.output)
            pairs = (os.fsencode(it).partition(b"=") for it in image["Config"].get("Env") or ())
            return image["Id"].encode(), {name: value for name, _, value in pairs}
        except (ValueError, LookupError, TypeError, AttributeError):
            raise CannotStart(f"Podman's account of {shown(name)} cannot be read") from None

    def _inspect(self, name: bytes) -> Answer:
        return self._ask(b"image", b"inspect", name)

    def _pull(self, source: bytes) -> bytes:
        if not (pulled := self._ask(b"pull", b"--quiet", source)).is_ok:
            raise CannotStart(
                f"Podman cannot get the image {shown(self._context.image.reference)} "
                f"({pulled.complaint}); check the name, and try `podman pull` or `podman load` "
                "on the node",
                127,
            )
        return pulled.output.rpartition(b"\n")[2]

    def _ask(self, *words: bytes) -> Answer:
        invocation = self._podman._replace(arguments=[*self._podman.arguments, *words])
        return children.ask(invocation, self._context.state)


def _own_environment(context: Context) -> dict[bytes, bytes]:
    """The job's variables, changed so that Podman reaches neither a server nor systemd."""
    contents, outside = context.contents, context.program.environment
    passed = contents.inherited | contents.imposed
    environment = {
        name: value
        for name, value in passed.items()
        if not name.startswith((b"CONTAINER_", b"CONTAINERS_CONF", b"_CONTAINERS_", b"LD_"))
    }
    if b"LD_LIBRARY_PATH" in outside and b"LD_LIBRARY_PATH" not in contents.imposed:
        environment[b"LD_LIBRARY_PATH"] = outside[b"LD_LIBRARY_PATH"]
    logins = outside.get(b"XDG_RUNTIME_DIR", b"") + b"/containers/auth.json"
    if os.path.exists(logins):
        environment.setdefault(b"REGISTRY_AUTH_FILE", logins)
    return environment | {
        b"PATH": context.runtime_path,
        b"CONTAINERS_CONF": context.file("containers.conf"),
        b"XDG_RUNTIME_DIR": os.fsencode(context.state),
        b"TMPDIR": os.fsencode(context.state),
        # Given a bus, Podman has systemd move it and its pause process out of the job's cgroup.
        b"DBUS_SESSION_BUS_ADDRESS": b"unix:path=" + context.file("no-bus"),
    }


def _pass_variables(
    context: Context, of_image: dict[bytes, bytes]
) -> tuple[list[bytes], dict[bytes, bytes]]:
    """Return options, and variables for Podman itself. No value is put on a command line."""
    contents = context.contents
    variables = _DEFAULTS | contents.inherited | of_image | contents.imposed
    variables |= {b"PWD": contents.directory} | ({b"HOME": contents.home} if contents.home else {})
    if gpus := contents.nvidia_gpus:  # The container has only these, so they count from 0.
        numbers = (it if it.startswith(b"MIG-") else b"%d" % n for n, it in enumerate(gpus))
        variables[b"CUDA_VISIBLE_DEVICES"] = b",".join(numbers)
        variables[b"NVIDIA_VISIBLE_DEVICES"] = b"void"
    unfit = {
        name: value
        for name, value in variables.items()
        if b"\n" in value or b"\r" in value or len(value) > _LONGEST_LINE
    }
    lines = (b"%s=%s\n" % pair for pair in variables.items() if pair[0] not in unfit)
    File(f"{context.state}/variables").write(b"".join(lines), 0o600)
    options = [b"--env-file=" + context.file("variables"), *(b"--env=" + name for name in unfit)]
    return options, unfit


def _process_options(context: Context) -> list[bytes]:
    """Give the process the job's umask, directory, shared memory and streams."""
    os.umask(umask := os.umask(0))
    options = [b"--umask=%04o" % umask, b"--workdir=" + context.contents.directory]
    # Podman needs /dev/mqueue to share all IPC. Its own /dev/shm is too small for PyTorch.
    options.append(b"--ipc=host" if os.path.isdir("/dev/mqueue") else b"--volume=/dev/shm:/dev/shm")
    if os.isatty(0):
        return [*options, b"--interactive", b"--tty", b"--detach-keys=", b"--log-driver=none"]
    return [*options, b"--interactive", b"--log-driver=passthrough"]


def _gpu_options(context: Context) -> list[bytes]:
    if context.contents.has_amd_gpus:  # With all devices there, ROCR_VISIBLE_DEVICES stays right.
        return [b"--device=/dev/kfd", b"--device=/dev/dri"]
    return [b"--device=nvidia.com/gpu=" + uuid for uuid in context.contents.nvidia_gpus]
