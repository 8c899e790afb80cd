"""`scripts/api`, on a copy of the protos. Whether the committed files are current is up to CI."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.needs import need

ROOT = Path(__file__).parents[2]


def api(root, *arguments):
    return subprocess.run([root / "scripts/api", *arguments], capture_output=True, text=True)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    need(Path(sys.executable).with_name("buf").exists(), "buf, which the extra `dev` has")
    root = tmp_path_factory.mktemp("api")
    for name in ("protos", "scripts"):
        shutil.copytree(ROOT / name, root / name)
    (root / "docs").mkdir()
    (root / ".venv").symlink_to(sys.prefix)
    assert api(root, "--break").returncode == 0
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy", symlinks=True)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("  bool hold = 4;\n", "", '"hold" on message "SubmitRequest" was deleted'),
        ("bool hold = 4;", "string hold = 4;", "changed type"),
        ("bool hold = 4;", "bool held = 4;", "changed name"),
        ("  rpc Hold(HoldRequest) returns (HoldResponse);\n", "", 'RPC "Hold"'),
    ],
)
def test_a_breaking_change_fails_and_does_not_reach_the_baseline(root, old, new, complaint):
    edit(root / "protos/ccs/v1/island.proto", old, new)
    for arguments in ((), ("--check",)):
        result = api(root, *arguments)
        assert result.returncode == 1
        assert complaint in result.stdout


def test_an_addition_passes_and_is_protected_from_then_on(root):
    added = root / "protos/ccs/v1/weather.proto"
    added.write_text(
        'syntax = "proto3";\npackage ccs.v1;\n'
        "service WeatherService {\n// Rain | sun.\nrpc Watch(Sky) returns (stream Sky);\n}\n"
        "message Sky { map<string, Sky> clouds = 1; }\n"
    )
    assert "Run scripts/api" in api(root, "--check").stderr
    assert (api(root).returncode, api(root, "--check").returncode) == (0, 0)
    page = (root / "docs/api-reference.md").read_text()
    assert r"| `Watch` | [Sky](#sky) | stream of [Sky](#sky) | Rain \| sun. |" in page
    assert "| `clouds` | 1 | map of string to [Sky](#sky) |" in page
    added.unlink()
    assert "weather.proto" in api(root, "--check").stdout


def test_the_protos_between_managers_may_change(root):
    (root / "protos/ccs/internal/supervisor.proto").unlink()
    assert api(root, "--check").returncode == 0


def test_each_link_of_the_reference_has_one_heading(original):
    page = (original / "docs/api-reference.md").read_text()
    anchors = [it.lower().replace(".", "") for it in re.findall(r"^#+ (.*)", page, re.MULTILINE)]
    links = set(re.findall(r"\]\(#(.*?)\)", page))
    assert "submitrequest" in links
    assert all(anchors.count(link) == 1 for link in links)
