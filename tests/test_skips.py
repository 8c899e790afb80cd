"""No test is skipped in CI, except for want of real data."""

import os
import subprocess
import sys

import pytest

WAYS = {
    "call": "def test_it(): pytest.skip('no')",
    "need": "def test_it(): needs.need(False, 'a server')",
    "mark": "@pytest.mark.skipif(True, reason='no')\ndef test_it(): pass",
    "xfail": "@pytest.mark.xfail\ndef test_it(): assert False",
    "no_cases": "@pytest.mark.parametrize('n', [])\ndef test_it(n): pass",
    "module": "pytest.importorskip('absent')",
    "data": "def test_it(): needs.real_data('absent')",
}


@pytest.mark.parametrize("ci", ["", "1"])
def test_a_skip_fails_in_ci_unless_real_data_is_absent(tmp_path, pytestconfig, ci):
    for name, text in WAYS.items():
        module = f"import pytest\nfrom tests import needs\n{text}\n"
        (tmp_path / f"test_{name}.py").write_text(module)
    options = ["-p", "tests.conftest", "-q", "-rfE", "--continue-on-collection-errors"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        env=os.environ | {"CI": ci, "PYTHONPATH": str(pytestconfig.rootpath)},
        capture_output=True,
        text=True,
    )
    summary = run.stdout.partition("short test summary")[2]
    failed = {name for name in WAYS if f" test_{name}.py" in summary}
    assert (run.returncode, failed) == ((1, WAYS.keys() - {"data"}) if ci else (0, set()))
