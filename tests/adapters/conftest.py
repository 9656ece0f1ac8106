import asyncio
from contextlib import closing

import pytest

from tests.adapters.stand_in import Device, StandIn


@pytest.fixture(scope="module")
def device(squad):
    with closing(Device(asyncio.run(squad.member()))) as device:
        yield device


@pytest.fixture
async def agent(device):
    async with StandIn(device) as agent:
        yield agent
