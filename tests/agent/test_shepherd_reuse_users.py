"""A shepherd that is done may take the job of another user."""

import os
from pathlib import Path

from tests.agent.rig import Rig, until

# Like winbind's module: it connects once, and trusts the descriptor's number from then on.
DIRECTORY_SERVICE = """
import os, pwd
plain, kept = pwd.getpwnam, []
def getpwnam(name):
    kept[:] = kept or [os.open("/dev/zero", os.O_RDONLY)]
    if os.path.realpath(f"/proc/self/fd/{kept[0]}") != "/dev/zero":
        raise KeyError(name)
    return plain(name)
pwd.getpwnam = getpwnam
"""


def test_a_shepherd_serves_one_user_after_another_with_a_directory_service(tmp_path, unix_users):
    (tmp_path / "sitecustomize.py").write_text(DIRECTORY_SERVICE)

    def run_as(user):
        script, home = "echo $PPID; id -u; id -G; ls /proc/self/fd", os.fsencode(user.pw_dir)
        output = Path(user.pw_dir, "reuse.out")
        files = {"directory": home, "output": os.fsencode(output)}
        order = rig.start(script, start={"user": user.pw_name}, **files)
        assert rig.finish(order).reason == ""
        shepherd, uid, groups, *descriptors = output.read_text().splitlines()
        assert (int(uid), descriptors) == (user.pw_uid, ["0", "1", "2", "3"])
        assert {*map(int, groups.split())} == {*os.getgrouplist(user.pw_name, user.pw_gid)}
        return shepherd

    with Rig(tmp_path) as rig:
        rig.start_agent(f"export PYTHONPATH={tmp_path}:$PYTHONPATH")
        rig.until_up()
        until(lambda: run_as(unix_users[0]) == run_as(unix_users[1]))
