import pytest

from tests.squad import unique


@pytest.fixture
async def planner(squad):
    async with squad.alice.connect(unique("planner")) as agent:
        yield agent
