"""Calls the tools as a model would."""

import re
from contextlib import asynccontextmanager

from squadbus.adapters.tools.toolbox import Toolbox
from tests.squad import unique


class Model:
    def __init__(self, agent, toolbox):
        self.name, self.toolbox = agent.name, toolbox

    async def __call__(self, tool, **arguments):
        result = await self.toolbox.call(tool, arguments)
        assert not result.is_error, result.text
        return result.text

    async def refused(self, tool, **arguments):
        result = await self.toolbox.call(tool, arguments)
        assert result.is_error, result.text
        return result.text


@asynccontextmanager
async def model_of(member, **options):
    async with member.connect(unique("model")) as agent, Toolbox(agent, **options) as toolbox:
        yield Model(agent, toolbox)


def handoff_id(text):
    return re.search(r"acme-\d+", text)[0]
