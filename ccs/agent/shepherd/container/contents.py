"""What a container gets from its job, whichever runtime runs it: variables, mounts and GPUs."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ccs.agent.job.spec import CannotStart, Container, Mount, Program, shown

_NAME = re.compile(rb"[A-Za-z_]\w*")
_OF_THE_HOST = re.compile(
    rb"(|MAN|INFO|PYTHON|CLASS|C|F|LOC|NLS|GCONV_|NODE_|CUDA_|ROCM_|HIP_|LIBRARY_|PKG_CONFIG_)PATH"
    rb"|(CMAKE_\w+|JULIA_\w+|\w+_INCLUDE)_PATH"
    rb"|LD_\w+|PYTHON(HOME|STARTUP|USERBASE)|VIRTUAL_ENV\w*|_?(CONDA|MAMBA|CE)_\w+"
    rb"|(CUDA|ROCM|JAVA|R|GEM)_(HOME|ROOT)|R_LIBS\w*|PERL5?LIB|CC|CXX|FC"
    rb"|_*(LMOD_|MODULEPATH|MODULESHOME|LOADEDMODULES|LMFILES|ModuleTable)\w*"
    rb"|BASH_ENV|SHELL|PS1|PROMPT_COMMAND"
    rb"|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|XDG_(RUNTIME_DIR|\w+_DIRS)|DBUS_\w+|CCS_PYTHON"
    # With these, the image's mpirun would look for `ccs rsh`, which the image does not have.
    rb"|HYDRA_(LAUNCHER\w*|HOST_FILE)|(OMPI|PRTE)_MCA_(plm_\w+_agent|\w+_default_hostfile)"
)
"""Variables that lead to the host's programs and libraries, and would hide the image's own."""
_OF_THE_JOB = re.compile(
    rb"(CCS|SLURMD?|PET)_\w+|(CUDA|ROCR|HIP|NVIDIA)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER"
    rb"|(LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|USER|LOGNAME|TERM|TMPDIR"
    rb"|PMIX?_(?!MCA_)\w+|OMPI_MCA_schizo"
)
"""Variables that describe the job, and so win over the image's."""
_FOR_MPI = {
    b"UCX_POSIX_USE_PROC_LINK": b"n",
    b"UCX_TLS": b"^cma",
    b"OMPI_MCA_btl_vader_single_copy_mechanism": b"none",
}
"""Each rank has a user namespace of its own, and so cannot reach into another's process."""
_NVIDIA_UUID = re.compile(rb"(MIG-)?(GPU-|MIG-)[0-9a-f]{8}-[0-9a-f/-]+")


class Contents(NamedTuple):
    inherited: dict[bytes, bytes]
    """The variables that count only if the image does not set them."""
    imposed: dict[bytes, bytes]
    """The variables that win over the image's."""
    directory: bytes
    home: bytes | None
    """The home directory, if it is among the mounts."""
    mounts: list[Mount]
    nvidia_gpus: list[bytes]
    has_amd_gpus: bool


def contents_of(program: Program, container: Container) -> Contents:
    """Call this as the job's user, since it looks at the user's files."""
    environment = program.environment
    uuids = environment.get(b"CCS_GPU_UUIDS", b"").split(b",")
    nvidia_gpus = [uuid for uuid in uuids if _NVIDIA_UUID.fullmatch(uuid)]
    has_amd_gpus = bool(environment.get(b"ROCR_VISIBLE_DEVICES")) and not nvidia_gpus

    # Packages in ~/.local would hide the image's. CUDA's images ask NVIDIA's hook for all GPUs.
    passed = {b"PYTHONNOUSERSITE": b"1"} | {
        name: value
        for name, value in environment.items()
        if _NAME.fullmatch(name)
        and (name in container.variables or not _OF_THE_HOST.fullmatch(name))
    }
    if b"PMI_FD" in environment:
        passed = _FOR_MPI | passed
    passed[b"NVIDIA_VISIBLE_DEVICES"] = b",".join(nvidia_gpus) or b"void"
    if not (temporary := _directory_in(environment, b"TMPDIR")):
        passed.pop(b"TMPDIR", None)
    imposed = {
        name: passed.pop(name)
        for name in list(passed)
        if name in container.variables or _OF_THE_JOB.fullmatch(name)
    }

    home = None if container.no_home else _directory_in(environment, b"HOME")
    usual = b"/tmp", temporary, home, program.directory, container.job_files
    mounts = {path: Mount(path, path) for path in usual if path and path != b"/"}
    for mount in container.mounts:
        if not os.path.exists(mount.source):
            raise CannotStart(
                f"{shown(mount.source)} cannot be mounted, since the node does not have it or you "
                "cannot reach it; name another with --mount",
                127,
            )
        mounts[mount.destination] = mount
    if home and mounts[home] != Mount(home, home):
        home = None
    ordered = [mounts[destination] for destination in sorted(mounts)]  # Parents come first.
    directory = container.directory or program.directory
    return Contents(passed, imposed, directory, home, ordered, nvidia_gpus, has_amd_gpus)


def mount_option(mount: Mount) -> bytes:
    """Both runtimes read --mount as a line of CSV, so a path may hold any character."""
    fields = [b"type=bind", b"source=" + mount.source, b"destination=" + mount.destination]
    quoted = (b'"%s"' % field.replace(b'"', b'""') for field in fields)
    return b"--mount=" + b",".join(quoted) + (b",ro" if mount.is_read_only else b"")


def _directory_in(environment: Mapping[bytes, bytes], name: bytes) -> bytes | None:
    path = os.path.normpath(environment.get(name, b""))
    return path if path.startswith(b"/") and path != b"/" and os.path.isdir(path) else None
