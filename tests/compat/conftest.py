import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pytest

from tests.harness import LiveIsland, wait_for
from tests.needs import need

TWO_NODES = """\
name = "lab"

[planning]
kill_grace = "2s"

[licences]
matlab = 2

[[nodes]]
names = "n[1-2]"
cpus = 2
memory = "2G"
gpus = [{model = "a100", count = 2}]
features = ["fast"]
agent = "local"
"""


class Shell:
    """A user of an island who has our Slurm commands first on PATH."""

    def __init__(self, island: LiveIsland) -> None:
        self.island, self.workdir = island, island.workdir
        self.bin = island.workdir.parent / "bin"
        island.env = {k: v for k, v in island.env.items() if not k.startswith(("SLURM", "SBATCH"))}
        island.env |= {
            "XDG_CACHE_HOME": str(island.workdir.parent / "cache"),
            # A real Slurm that is run by mistake then fails, and asks nobody for a controller.
            "SLURM_CONF": "/dev/null",
        }
        island.ccs("slurm", "install", self.bin)
        self.env = island.env | {"PATH": f"{self.bin}:{island.env['PATH']}"}
        assert self.out("sh", "-c", "command -v sbatch") == str(self.bin / "sbatch")

    def run(
        self,
        *words: object,
        input: str = "",
        env: Mapping[str, str] | None = None,
        check: bool = True,
        timeout: float = 150,
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            list(map(str, words)),
            input=input,
            capture_output=True,
            text=True,
            cwd=self.workdir,
            env=self.env | dict(env or {}),
            timeout=timeout,
        )
        assert "ccs/compat" not in result.stderr, result.stderr  # A traceback of ours.
        assert not (check and result.returncode), f"{result.stdout}\n{result.stderr}"
        return result

    def out(self, *words: object, **options) -> str:
        return self.run(*words, **options).stdout.strip()

    def submit(self, *words: object) -> str:
        return self.out("sbatch", "--parsable", *words)

    def clear(self) -> None:
        client = self.island.client()
        client.withdraw(*client.list())
        wait_for(lambda: not client.list())


@pytest.fixture(scope="module")
def module_shell(start_module_island: Callable[..., LiveIsland]) -> Shell:
    return Shell(start_module_island(TWO_NODES))


@pytest.fixture
def shell(module_shell: Shell) -> Iterator[Shell]:
    """On an empty island of two nodes, which the tests of a module share."""
    yield module_shell
    module_shell.clear()


@pytest.fixture
def example(shell: Shell) -> Callable[..., str]:
    """Runs a program of the environment that .ci/clients builds, beside the docs' examples."""
    root = Path(__file__).parents[2]
    need((root / ".venv-clients/ready").exists(), "the third-party clients: run .ci/clients")
    shutil.copytree(root / "docs/examples/clients", shell.workdir, dirs_exist_ok=True)
    path = f"{shell.bin}:{root}/.venv-clients/bin:{shell.env['PATH']}"
    return lambda *words: shell.out(*words, env={"PATH": path, "HOME": str(shell.workdir)})
