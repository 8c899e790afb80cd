"""Ways to look at campaigns on a real island."""

import contextlib
import json

import psutil

AWAIT = "until [ -e go ]; do sleep 0.05; done"


def campaign_json(island, command, *words, check=True):
    return json.loads(island.ccs("campaign", command, "--json", *words, check=check).stdout)


def run_file(island, text, *options, check=True):
    (island.workdir / "c.toml").write_text(text)
    return campaign_json(island, "run", "c.toml", "--wait", *options, check=check)


def results(island, directory="results"):
    """All that is in it, with hidden files."""
    root = island.workdir / directory
    files = sorted(path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_text() for path in files}


def provenance(island, campaign):
    lines = island.ccs("campaign", "export", campaign["id"]).stdout.splitlines()
    return [json.loads(line) for line in lines]


def running(island, module):
    """The island's processes that run `python -m module`, the oldest first."""
    found = []
    for process in island.processes():
        with contextlib.suppress(psutil.Error):
            if module in process.cmdline():
                found.append((process.create_time(), process.pid, process))
    return [process for *_, process in sorted(found)]
