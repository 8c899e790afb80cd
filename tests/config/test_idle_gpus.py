from pathlib import Path

import pytest

from ccs.config.file import island_of
from ccs.config.snapshot import to_json
from ccs.model.errors import InvalidInput
from ccs.model.operations import IdleGpus

NODES = {"name": "lab", "nodes": [{"names": "n1", "cpus": 1, "memory": "1G", "agent": "emulated"}]}


def read(**table):
    return island_of(NODES | {"idle_gpus": table}, Path()).operations.idle_gpus


def test_the_owner_is_always_warned_before_the_end():
    assert read() == IdleGpus(1800, None)
    assert read(end_after="2h") == IdleGpus(1800, 7200)
    assert read(end_after="20m") == IdleGpus(600, 1200)
    with pytest.raises(InvalidInput, match="warned first"):
        read(tell_after="1h", end_after="1h")


def test_an_older_agent_is_not_sent_the_new_key():
    assert "idle_gpus" not in to_json(island_of(NODES, Path()))
