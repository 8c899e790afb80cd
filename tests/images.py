"""Tiny real images, built from Debian's static busybox, since no registry can be reached."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

from tests.harness import as_user
from tests.needs import need

APPTAINER = Path("/opt/apptainer/bin")
"""`.ci/apptainer` installs it there."""
NAME = "localhost/tiny"
VARIABLES = {"PATH": "/opt/tiny:/bin", "ORIGIN": "image", "CHOSEN": "image"}


def build(directory: Path, user: pwd.struct_passwd) -> None:
    """Make `root`, `tiny.sif` and `tiny.tar` in `directory`, and `NAME` in the user's store."""
    for program in ("podman", "crun", "runc", "newuidmap", "busybox"):
        need(shutil.which(program), "Debian's podman, crun, runc, uidmap and busybox-static")
    need((APPTAINER / "apptainer").exists(), "Apptainer, which .ci/apptainer installs")
    root = directory / "root"
    for name in ("bin", "etc", "dev", "proc", "sys", "tmp", "var/tmp", "opt/tiny"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in set(_output(["busybox", "--list"]).split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    (root / "opt/tiny/whereami").write_text("#!/bin/sh\necho in the image\n")
    (root / "opt/tiny/whereami").chmod(0o755)
    # This is how Apptainer itself writes the variables of an image from a registry.
    (root / ".singularity.d/env").mkdir(parents=True)
    (root / ".singularity.d/env/10-docker2singularity.sh").write_text(
        "".join(f'export {name}="{value}"\n' for name, value in VARIABLES.items())
    )
    (root / ".singularity.d/env/99-base.sh").write_text("")
    _output(["tar", "-C", root, "-cf", directory / "root.tar", "."])
    _output(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", directory])

    # Debian's Podman would take vfs, which few sites keep.
    (config := Path(user.pw_dir, ".config/containers")).mkdir(parents=True, exist_ok=True)
    (config / "storage.conf").write_text('[storage]\ndriver = "overlay"\n')
    _output(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", config.parent])
    changes = [f"--change=ENV {name}={value}" for name, value in VARIABLES.items()]
    podman(user, "import", "--quiet", *changes, directory / "root.tar", NAME)
    podman(user, "save", "--quiet", "--output", directory / "tiny.tar", NAME)
    own = [*as_user(user), f"HOME={user.pw_dir}", f"PATH={APPTAINER}:/usr/bin:/bin"]
    _output([*own, "apptainer", "--quiet", "build", directory / "tiny.sif", root])


def podman(user: pwd.struct_passwd, *words: object) -> str:
    """Run the user's own Podman, as in a login, and leave no pause process."""
    runtime = Path(user.pw_dir, "run")
    runtime.mkdir(0o700, exist_ok=True)
    os.chown(runtime, user.pw_uid, user.pw_gid)
    own = [*as_user(user), "-i", f"HOME={user.pw_dir}", f"XDG_RUNTIME_DIR={runtime}"]
    try:
        return _output([*own, "PATH=/usr/bin:/bin", "podman", *words])
    finally:
        if (pause := runtime / "libpod/tmp/pause.pid").exists():
            os.kill(int(pause.read_text()), 9)
            pause.unlink()


def _output(command: list[object]) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd="/")
    assert not done.returncode, done
    return done.stdout
