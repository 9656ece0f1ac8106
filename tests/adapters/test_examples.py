import asyncio
import re
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from tests.vendors.model import Model
from tests.vendors.model_apis import Say, Tool

EXAMPLES = Path(__file__).parents[2] / "examples"


@asynccontextmanager
async def running(example, *arguments, env):
    command = sys.executable, EXAMPLES / example, *arguments
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_the_small_agent_is_under_twenty_lines_and_works(squad):
    assert len((EXAMPLES / "small_agent.py").read_text().splitlines()) < 20
    async with running("small_agent.py", env=squad.alice.env), squad.alice.connect() as alice:
        for text in ("one two", "one two three"):
            handoff = await alice.offer("Count", text, batch="counting")
            assert (await handoff.outcome(timeout=60)).result == f"{len(text.split())} words"


@pytest.mark.heavy
async def test_agents_of_two_frameworks_work_together_over_mcp(own_squad):
    def wait_until(text, tool, then, when):
        def step(request):
            if request.results and text in request.results[-1]:
                return then(request.results[-1])
            model.script(step, when=when)
            return Tool(tool, {"wait": 20})

        model.script(step, when=when)

    with closing(Model()) as model:
        model.script(Tool("offer_work", {"title": "A slogan", "to": "writer"}), when="the planner")
        wait_until("done", "read_mail", lambda mail: Say(re.search('done: (.*?)"', mail)[1]), "the planner")
        finish = lambda claim: Tool("finish_work", {"id": re.search(r"acme-\d+", claim)[0], "text": "All aboard"})  # noqa: E731
        wait_until("You own", "claim_work", finish, "the writer")
        env = {"PATH": str(Path(sys.executable).parent), "SQUADBUS_HOME": str(own_squad.alice.home)}
        env |= {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "dummy"}
        async with running("frameworks.py", "scripted", env=env) as example:
            assert (await example.communicate())[0] == b"All aboard\n"
    [handoff] = own_squad.alice.json("handoff", "list")
    assert (handoff["offerer"], handoff["last_owner"], handoff["state"]) == ("alice/planner", "alice/writer", "done")
