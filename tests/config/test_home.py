import os
import shutil
import socket
from pathlib import Path

import pytest

from ccs.config.file import read_island
from ccs.config.home import Home, filesystem_of
from ccs.model.errors import CcsError


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / ("deep" * 40))
    home.prepare()
    runtime = home.runtime
    yield home
    shutil.rmtree(runtime)


def test_the_default_home_has_the_host_in_its_name(monkeypatch, tmp_path):
    monkeypatch.delenv("CCS_HOME", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert Home.locate().path == tmp_path / "ccs" / socket.gethostname()


def test_a_socket_is_short_and_the_same_for_every_login(home, monkeypatch, tmp_path):
    first = home.socket("planning")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    (tmp_path / "link").symlink_to(home.path)
    assert Home(tmp_path / "link").socket("planning") == first
    assert len(os.fsencode(first)) < 100


def test_state_and_sockets_are_for_the_owner_only(home):
    for directory in (home.database.parent, home.spool, home.logs, home.runtime):
        assert directory.stat().st_mode & 0o777 == 0o700


def test_a_socket_directory_that_others_can_enter_is_refused(home):
    home.runtime.chmod(0o777)
    with pytest.raises(CcsError, match="open to other users"):
        home.address("access")


def test_the_state_of_another_host_is_refused(home):
    (home.state / "host").write_text("login2")
    with pytest.raises(CcsError, match=r"the host login2.*set CCS_HOME"):
        home.prepare()


def test_the_snapshot_gives_the_island_back(home):
    island = read_island(Path(__file__).parents[2] / "config" / "emulated.toml")
    home.save_island(island)
    assert repr(home.island()) == repr(island)


@pytest.mark.parametrize(
    ("path", "kind"),
    [("/home/u/state", "nfs4"), ("/home/u/my disk/x", "xfs"), ("/homework", "ext4")],
)
def test_the_deepest_mount_decides_the_file_system(path, kind):
    mounts = (
        "/dev/sda1 / ext4 rw 0 0\n"
        "systemd-1 /home autofs rw 0 0\n"
        "filer:/home /home nfs4 rw 0 0\n"
        "/dev/sdb /home/u/my\\040disk xfs rw 0 0\n"
    )
    assert filesystem_of(Path(path), mounts) == kind
