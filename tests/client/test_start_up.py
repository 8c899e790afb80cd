"""What makes a call start quickly changes nothing else: shared methods, and a late asyncio."""

import dataclasses
import pickle
import subprocess
import sys

import pytest

from ccs.client.frozen import frozen


@frozen
class Sample:
    id: int
    labels: dict = dataclasses.field(hash=False)
    name: str = "plain"


def test_it_is_compared_hashed_shown_copied_and_frozen():
    sample = Sample(1, {"a": 1})
    assert (
        sample == Sample(name="plain", labels={"a": 1}, id=1) == pickle.loads(pickle.dumps(sample))
    )
    assert sample != Sample(1, {}) != (1, {}, "plain")
    assert hash(sample) == hash(Sample(1, {})) != hash(Sample(2, {}))
    assert repr(dataclasses.replace(sample, id=2)) == "Sample(id=2, labels={'a': 1}, name='plain')"
    with pytest.raises(dataclasses.FrozenInstanceError):
        sample.id = 2


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [((1,), {}), ((1, {}, "", 4), {}), ((1, {}), {"id": 1}), ((1, {}), {"x": 1})],
)
def test_wrong_arguments_are_refused(arguments, keywords):
    with pytest.raises(TypeError):
        Sample(*arguments, **keywords)


def test_a_quick_command_loads_no_asyncio_until_it_is_used(tmp_path):
    program = f"""
import sys, ccs, ccs.cli.submit, ccs.cli.listings, ccs.client.deferring
ccs.client.deferring.import_grpc()
ccs.Client(home={str(tmp_path)!r}).submit_many([{{"command": ["true"]}}])
assert not {{"asyncio", "grpc.aio"}} & sys.modules.keys()
import asyncio
async def main():
    async with ccs.AsyncClient(home={str(tmp_path)!r}) as client:
        print(*await client.submit_many([{{"command": ["true"]}}]))
asyncio.run(main())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "is not running" in run.stdout, run.stderr
