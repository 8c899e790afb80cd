import pytest

from tests.engine.rig import Rig, whole_nodes


@pytest.fixture
def island():
    """Four whole nodes, with the default guarantees."""
    return Rig(whole_nodes())


@pytest.fixture
def plain():
    """Four whole nodes and no automatic guarantees: the paper's plain model."""
    return Rig(whole_nodes(guaranteed_per_user=0))
