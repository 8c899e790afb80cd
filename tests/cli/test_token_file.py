import stat
import subprocess

from tests.harness import CCS


def test_a_file_that_gets_a_token_is_closed_to_other_users(start_island):
    island = start_island()
    script = f"umask 022; {CCS} token create laptop --config > client.toml"
    subprocess.run(["sh", "-c", script], env=island.env, cwd=island.workdir, check=True)
    file = island.workdir / "client.toml"
    assert ("ccs_" in file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (True, 0o600)
