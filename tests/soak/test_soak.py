import pytest

from tests.soak.soak import Soak

pytestmark = pytest.mark.long


async def test_runs_come_through_kills_with_and_without_clients(tmp_path):
    soak = Soak(tmp_path.resolve(), runs=3, seed=1, rounds=1, files=400)

    assert await soak.run(kills=3) == []
    assert min(soak.live_at_kills) > 0
