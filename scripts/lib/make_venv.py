"""Makes or mends .venv, and installs this checkout into it. Needs only the standard library."""

import fcntl
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
LOCK = VENV / "lock"
UNFINISHED = VENV / "unfinished"
KERNEL = VENV / "kernel"  # Touched when pip last built it, or tried to.
USES = ["core", "test", "dev"]  # Each includes those before it.


def main(use: str) -> None:
    VENV.mkdir(exist_ok=True)
    with LOCK.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wanted = f"{ROOT}\n{(ROOT / 'pyproject.toml').read_text()}"
        stamps = {stamp.name: stamp.read_text() for stamp in VENV.glob("ready-*")}
        moved = any(not stamp.startswith(f"{ROOT}\n") for stamp in stamps.values())
        sound = not (moved or UNFINISHED.exists()) and works(PYTHON, "-I", "-c", "")
        if sound and stamps.get(f"ready-{use}") == wanted and (VENV / "bin" / "ccs").exists():
            rebuild_kernel()
            return  # Another call did the rest while this one waited.
        print(f"ccs: setting up {VENV}. This takes a minute.", flush=True)
        if not sound:
            start_afresh()
        project = "." if use == "core" else f".[{use}]"
        if not install(project):
            sys.exit("ccs: pip failed, as it says above. Mend that, and run this again.")
        # pip compiles no editable install, and PYTHONDONTWRITEBYTECODE is common in containers.
        works(PYTHON, "-I", "-m", "compileall", "-q", ROOT / "ccs")
        for included in USES[: USES.index(use) + 1]:
            (VENV / f"ready-{included}").write_text(wanted)
        UNFINISHED.unlink(missing_ok=True)


def install(*what: str) -> bool:
    command = [*pip(), "install", "-qq", "--no-user", "--editable", *what]
    failed = subprocess.run(command, cwd=ROOT).returncode
    KERNEL.touch()
    return not failed


def rebuild_kernel() -> None:
    """A build of other source is never used, so ccs runs even if this fails."""
    sources = [it for types in ROOT.glob("ccs/*/*.pxd") for it in (types, types.with_suffix(".py"))]
    if KERNEL.exists() and any(it.stat().st_mtime > KERNEL.stat().st_mtime for it in sources):
        print("ccs: compiling the planner, whose source has changed.", flush=True)
        if not install(".", "--no-deps"):
            print("ccs: that failed, so the planner runs as Python.", flush=True)


def start_afresh() -> None:
    UNFINISHED.touch()
    for entry in set(VENV.iterdir()) - {LOCK, UNFINISHED}:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    subprocess.run([sys.executable, "-I", "-m", "venv", "--without-pip", VENV], check=True)


def pip() -> list[str | Path]:
    own: list[str | Path] = [PYTHON, "-I", "-m", "pip", "--disable-pip-version-check"]
    if works(*own, "--version") or works(PYTHON, "-I", "-m", "ensurepip", "--default-pip"):
        return own
    if importlib.util.find_spec("pip"):  # Debian packages ensurepip apart from Python.
        return [sys.executable, "-I", "-m", "pip", "--python", PYTHON]
    sys.exit(
        f"ccs: {sys.executable} has no pip. Have python3-venv installed, "
        "or put another Python first on your PATH."
    )


def works(*command: str | Path) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"ccs: {VENV} cannot be set up: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
