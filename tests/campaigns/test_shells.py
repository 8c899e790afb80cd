"""Shell text in a campaign is read as it is in a job."""

import pytest

from tests.campaigns.jobs import results

pytestmark = pytest.mark.slow

LINE = "if [[ ab == a* ]]; then echo right; else echo wrong; fi"


def test_bash_reads_a_line_and_a_script_without_a_first_line(island):
    (script := island.workdir / "bare").write_text(LINE.replace("echo", 'echo "$1"'))
    script.chmod(0o755)
    steps = [{"name": "line", "command": LINE}, {"name": "file", "command": ["./bare", "a b"]}]
    description = {"steps": steps, "retries": 0, "pilots": {"check": "[[ a ]]"}}
    campaigns = island.client().campaigns
    assert campaigns.wait(campaigns.create(description, directory=island.workdir)).state == "done"
    assert results(island) == {"line/line.out": "right\n", "file/file.out": "a b right\n"}
