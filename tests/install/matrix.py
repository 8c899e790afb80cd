"""ccs as a stranger gets it: installed by pip, far from the checkout, by a user who is not root.

It takes minutes and the package index, so it runs only when it is named:

    scripts/test -n 2 tests/install/matrix.py

That tries each pair of source, Python and compiler. CCS_INSTALLS=all tries every combination.
"""

import itertools
import json
import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import as_user
from tests.needs import need

ROOT = Path(__file__).parents[2]
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
COMPILER = re.compile(r"(.*-)?(cc|c89|c99|c\+\+|gcc|g\+\+|clang|clang\+\+)(-.*)?")
EVERY = list(itertools.product(["wheel", "sdist", "git"], ["3.11", "3.13"], ["cc", "no-cc"]))
PAIRWISE = [
    ("wheel", "3.11", "cc"),
    ("wheel", "3.13", "no-cc"),
    ("sdist", "3.13", "cc"),
    ("sdist", "3.11", "no-cc"),
    ("git", "3.11", "cc"),
    ("git", "3.13", "no-cc"),
]


class Stranger:
    """A user with an empty home, who runs programs in it."""

    def __init__(self, home: Path, has_compiler: bool) -> None:
        self.home, self.prefix = home, []
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self.prefix = as_user(nobody)
        tools = home / "tools"
        tools.mkdir()
        for program in Path("/usr/bin").iterdir():
            if has_compiler or not COMPILER.fullmatch(program.name):
                (tools / program.name).symlink_to(program)
        for_pip = re.compile(r"PIP_.*|SSL_.*|.*_proxy", re.IGNORECASE)
        self.env = {key: value for key, value in os.environ.items() if for_pip.fullmatch(key)}
        self.env |= {"HOME": str(home), "PATH": f"{home}/venv/bin:{tools}", "LANG": "C.UTF-8"}

    def start(self, *command, **options):
        return subprocess.Popen(
            [*(self.prefix or ["env"]), *command],
            cwd=self.home,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, *command) -> str:
        process = self.start(*command, stderr=subprocess.PIPE)
        output, errors = process.communicate()
        assert process.returncode == 0, f"{command}\n{output}\n{errors}"
        return output

    def clone(self) -> Path:
        """Of what git tracks here, as it is now."""
        files = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT)
        archive = self.home / "source.tar"
        subprocess.run(["tar", "cf", archive, "--null", "-T-"], input=files, cwd=ROOT, check=True)
        archive.chmod(0o644)
        self.run("git", "init", "source")
        self.run("tar", "xf", archive, "-C", "source")
        git = "git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@localhost"
        self.run(*git, "add", "--all")
        self.run(*git, "commit", "--message", "All")
        return self.home / "source"

    def install(self, source: str, python: str) -> None:
        clone = self.clone()
        self.run(python, "-m", "venv", "venv")
        target = f"git+file://{clone}"
        if source != "git":
            self.run("pip", "install", "build")
            self.run("python", "-m", "build", f"--{source}", "--outdir", "dist", clone)
            (target,) = (self.home / "dist").iterdir()
        self.run("pip", "install", "--no-compile", target)  # Byte code would only take time.
        shutil.rmtree(clone)


@pytest.fixture
def stranger(compiler):
    with tempfile.TemporaryDirectory(prefix="ccs-install-") as home:
        stranger = Stranger(Path(home), compiler == "cc")
        yield stranger
        stranger.start("ccs", "down", "--kill").communicate()


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("source", "version", "compiler"), EVERY if os.environ.get("CCS_INSTALLS") else PAIRWISE
)
def test_a_fresh_install_runs_a_job_a_simulation_and_the_web_ui(
    stranger, source, version, compiler
):
    python = shutil.which(f"python{version}", path=SYSTEM_PATH)
    need(python, f"python{version} in {SYSTEM_PATH}")
    stranger.install(source, python)

    assert stranger.run("ccs", "run", "--time", "1m", "--", "echo", "hello") == "hello\n"
    assert ("not compiled" in stranger.run("ccs", "doctor")) == (compiler == "no-cc")

    job = "{} 0 -1 100 2 -1 -1 2 100 -1 1 1 1 1 1 1 -1 -1\n"
    (stranger.home / "two.swf").write_text(job.format(1) + job.format(2))
    options = "--processors", "2", "--report", "report.html", "--json"
    figures = json.loads(stranger.run("ccs", "simulate", "two.swf", *options))
    assert (figures["jobs"], figures["max_wait"]) == (2, 100)
    assert "<svg" in (stranger.home / "report.html").read_text()

    with stranger.start("ccs", "web", "--port", "0") as web:
        try:
            pages = stranger.run("python", "-c", BROWSE, web.stdout.readline().strip())
        finally:
            web.terminate()
    assert "<title>" in pages
    assert (ROOT / "ccs/web/static/app.js").read_text() in pages

    (packages,) = stranger.home.glob("venv/lib/*/site-packages")
    assert (packages / "psij-descriptors/ccs_descriptor.py").is_file()
    assert _programs(packages / "ccs") == _programs(ROOT / "ccs") != set()


# As the same user, since the web UI answers no other.
BROWSE = """
import sys
from urllib import parse, request
browser = request.build_opener(request.ProxyHandler({}))
browser.addheaders = [("X-CCS-Key", sys.argv[1].strip().partition("key=")[2])]
for path in "", "/static/app.js":
    print(browser.open(parse.urljoin(sys.argv[1], path)).read().decode())
"""


def _programs(package: Path) -> set[Path]:
    """The shipped launchers' scripts, which are of no use unless they can be run."""
    files = (package / "launchers/shipped").glob("*/*/*")
    return {file.relative_to(package) for file in files if os.access(file, os.X_OK)}
