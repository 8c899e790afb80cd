"""Output files on a file system that has no extended attributes."""

import errno
import os
from contextlib import ExitStack

import pytest

from ccs.agent.job.output_owner import Owner, own_file
from ccs.agent.job.user_files import StreamTargets, open_ends


@pytest.fixture
def log(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "getxattr", unsupported)
    monkeypatch.setattr(os, "setxattr", unsupported)
    return tmp_path / "log"


def write(log, owner, text):
    with ExitStack() as closer:
        ends = StreamTargets(0, bytes(log), bytes(log), owner=owner)
        os.write(open_ends(ends, closer)[1], text)


def read(log, label):
    with open(own_file(bytes(log), label), "rb") as file:
        return file.read()


def test_an_array_sets_aside_the_shared_file_of_an_earlier_submit(log):
    for label in (b"1-a", b"1-a", b"4-b", b"4-b"):
        write(log, Owner(label, presumed=label), label)
    assert (read(log, b"1-a"), log.read_bytes()) == (b"1-a1-a", b"4-b4-b")


def test_each_of_two_islands_finds_its_own_output(log):
    write(log, Owner(b"1-east"), b"east")
    write(log, Owner(b"1-west"), b"west")
    assert (read(log, b"1-east"), read(log, b"1-west")) == (b"east", b"west")


def test_a_new_file_does_not_take_the_label_of_a_deleted_one(log):
    write(log, Owner(b"1-a"), b"")
    [link] = log.parent.glob(".ccs-labels-*/*")
    os.utime(link, (0, 0), follow_symlinks=False)  # The empty file is now newer than its label.
    write(log, Owner(b"2-b"), b"new")
    assert [file.read_bytes() for file in log.parent.glob("log*")] == [b"new"]
