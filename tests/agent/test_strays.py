"""What a dead shepherd has left is found by its brand."""

import os
import pwd
import signal
import subprocess
import sys

from tests.harness import as_user
from tests.needs import need

START = """
import os, sys
from ccs.agent.linux import processes
processes.become_shepherd(sys.argv[1])
os.execvp(sys.argv[2], sys.argv[2:])"""
END = """
import sys
from ccs.agent.linux import processes
processes.exterminate(sys.argv[1], lambda: None, 30)"""


def test_root_ends_another_users_job_although_it_may_not_change_limits(tmp_path):
    """Most containers take that right away."""
    need(os.geteuid() == 0, "root, to run another user's job")
    command = [*as_user(pwd.getpwnam("nobody")), "sh", "-c", "echo; exec sleep 600"]
    start = [sys.executable, "-c", START, tmp_path, *command]
    with subprocess.Popen(start, stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            confined = ["setpriv", "--bounding-set=-sys_resource", sys.executable]
            subprocess.run([*confined, "-c", END, tmp_path], check=True)
            assert job.poll() == -signal.SIGKILL
        finally:
            job.kill()
