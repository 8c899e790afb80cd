import contextlib
from collections.abc import Callable, Iterator

import pytest

from tests.agent.rig import Rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Rig]:
    """Shared by the tests of one file, which must leave its agent running."""
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        rig.start_agent()
        rig.until_up()
        yield rig


@pytest.fixture
def new_rig(tmp_path) -> Iterator[Callable[..., Rig]]:
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Rig(tmp_path, **options))
