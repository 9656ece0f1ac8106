"""Calls the tools as a model would."""

import re
from contextlib import asynccontextmanager

from squadbus.adapters.tools.toolbox import Toolbox
from tests.everything_runs import record
from tests.squad import unique


class Model:
    def __init__(self, agent, toolbox, subagent=None):
        self.agent, self.name, self.toolbox, self._subagent = agent, agent.name, toolbox, subagent

    def subagent(self, id):
        return Model(self.agent, self.toolbox, id)

    async def __call__(self, tool, **arguments):
        result = await self.toolbox.call(tool, arguments, self._subagent)
        assert not result.is_error, result.text
        record(f"tool {tool}")
        return result.text

    async def refused(self, tool, **arguments):
        result = await self.toolbox.call(tool, arguments, self._subagent)
        assert result.is_error, result.text
        return result.text


@asynccontextmanager
async def model_of(member, **options):
    async with member.connect(unique("model")) as agent, Toolbox(agent, **options) as toolbox:
        yield Model(agent, toolbox)


def handoff_id(text):
    return re.search(r"acme-\d+", text)[0]
