"""What a directory keeps from one attempt to the next."""

import os

import pytest

from ccs.agent.node.directory_pool import DirectoryPool
from ccs.agent.spool import AttemptDirectory, Result


@pytest.fixture
def pool(tmp_path):
    pool = DirectoryPool(str(tmp_path / "blanks"))
    pool.repair()
    return pool


def begin(pool, tmp_path, id, nodes=b"n1\n"):
    pool.make(directory := AttemptDirectory.of(str(tmp_path), id, 1, ""), id)
    directory.reserve_result()
    directory.write_nodes(nodes)
    return directory


def test_the_next_attempt_has_its_own_nodes_and_no_result(pool, tmp_path):
    for id, nodes in enumerate([b"n1\nn2\n", b"n1\nn2\n", b"n1\n"], 1):
        directory = begin(pool, tmp_path, id, nodes)
        assert (directory.load_nodes(), directory.result.read().strip()) == (nodes, b"")
        directory.save_result(Result(0))
        pool.take_back(directory, id)


@pytest.mark.parametrize(("id", "is_kept"), [(8, True), (7, False), (3, False)])
def test_no_attempt_gets_a_file_that_may_have_held_a_result_of_its_own(pool, tmp_path, id, is_kept):
    pool.take_back(begin(pool, tmp_path, 7), 7)
    pool.make(directory := AttemptDirectory.of(str(tmp_path), id, 1, ""), id)
    assert directory.result.exists() == is_kept


@pytest.mark.parametrize("name", ["nodes", "result"])
@pytest.mark.parametrize("keep", [os.link, lambda it, to: (os.rename(it, to), os.symlink(to, it))])
def test_a_file_that_a_job_has_kept_for_itself_is_left_alone(pool, tmp_path, name, keep):
    first = begin(pool, tmp_path, 1)
    keep(f"{first.path}/{name}", kept := tmp_path / "kept")
    pool.take_back(first, 1)
    second = begin(pool, tmp_path, 2)
    assert not kept.samefile(f"{second.path}/{name}")
