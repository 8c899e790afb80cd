import json
import os
import subprocess
import sys

import pytest

from ccs.logs import last_words

PRELUDE = """
import logging, os, pathlib, sys
from ccs import logs
logs._MAX_BYTES = 1000
logs.log_to(pathlib.Path(sys.argv[1]))
"""


def run(log, code):
    with log.open("ab") as output:
        command = [sys.executable, "-c", PRELUDE + code, log]
        return subprocess.run(command, stdout=output, stderr=output).returncode


def test_a_log_rotates_while_its_daemon_runs_and_stderr_follows(tmp_path):
    log = tmp_path / "planning.log"
    run(log, "for n in range(100): logging.info('a\\n\\x1b', extra={'id': n})\nos.write(2, b'C')")
    files = sorted(tmp_path.iterdir(), reverse=True)
    assert [file.suffix for file in files] == [".4", ".3", ".2", ".1", ".log"]
    *lines, last = "".join(file.read_text() for file in files).split("\n")
    entries = list(map(json.loads, lines))
    assert [entry["id"] for entry in entries] == list(range(100 - len(lines), 100))
    assert {(e["daemon"], e["level"], e["message"]) for e in entries} == {
        ("planning", "info", "a\n\x1b")
    }
    assert last == "C"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (f"logging.error('No disk.'); os.write(2, b'noise'); sys.exit({os.EX_CONFIG})", "No disk."),
        ("raise ExceptionGroup('', [KeyError('k')])", "KeyError: 'k'"),
        ("os.write(2, b'Out of memory'); os._exit(1)", "Out of memory"),
        (
            "logging.error('Long ago.'); logging.info('Ready.'); os._exit(9)",
            "It ended with status 9.",
        ),
    ],
)
def test_last_words(tmp_path, code, words):
    log = tmp_path / "daemon.log"
    status = run(log, code)
    assert last_words(log, status) == words
