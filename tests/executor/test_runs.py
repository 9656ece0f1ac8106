"""Runs on a real hub, with scripted roles."""

import asyncio
import json
import shlex
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
import pytest

from squadbus.cli.demo_squad import scripted_agent
from squadbus.executor.task.dispatcher import replay_run, run_task
from squadbus.executor.task.machine import Task
from squadbus.executor.task.tools import load_registry
from tests.executor.answers import plan, tool, verdict, work
from tests.executor.processes import ended
from tests.squad import SQUADBUS, eventually, unique

TOOLS = Path(__file__).with_name("sample_tools.py")
TASK = Task("Do it", "planner", ("worker",), "critic")


class Crew:
    """One member's executor and roles. A role with no answers left stays silent."""

    async def join(self, squad, stack):
        self.member = await squad.member()
        self.operator = await stack.enter_async_context(squad.alice.connect(presence=False))
        self.executor = await stack.enter_async_context(self.member.connect("executor"))
        self.answers = {"planner": [plan()], "worker": [work()], "critic": [verdict()]}
        self.heard = []
        for role in self.answers:
            agent = await stack.enter_async_context(self.member.connect(role))
            stack.callback(asyncio.create_task(self._play(role, agent)).cancel)

    async def _play(self, role, agent):
        async for question in agent.inbox():
            self.heard.append(question)
            if self.answers[role]:
                replies = self.answers[role].pop(0)
                for reply in [replies] if isinstance(replies, str) else replies:
                    await question.reply(reply)

    async def run(self, task=TASK):
        self.id = (await self.executor.offer("Run", data=task, to="executor")).id
        result = await run_task(self.executor, await self.executor.claim(self.id), load_registry(TOOLS))
        assert result is None or (await replay_run(self.operator, self.id))[1] == result
        return result

    async def approval(self):
        return next((one for one in await self.operator.approvals() if one.asker == self.executor.name), None)


@pytest.fixture
async def crew(squad):
    async with AsyncExitStack() as stack:
        await (crew := Crew()).join(squad, stack)
        yield crew


async def test_a_run_retries_on_record_uses_its_tool_and_is_in_history(crew):
    crew.answers["worker"] = [work(tool(lift=2)), ("On it.", f"```json\n{work(tool(left=2, right=3))}\n```")]
    result = await crew.run()
    assert (result.failure, result.tool_result) == (None, 5)
    assert (await crew.executor.handoff(crew.id)).state == "done"
    assert [question.data["role"] for question in crew.heard] == ["planner", "worker", "worker", "critic"]
    assert '"tool_result":5' in crew.heard[-1].text
    steps = [one.data["data"] for one in await crew.operator.history(kind="step", sender=crew.executor.name)]
    assert (steps[2]["type"], steps[2]["said"]) == ("rejected", work(tool(lift=2)))
    assert "left: Field required" in crew.heard[2].text
    assert len(steps) == 7


async def test_failures_block_the_handoff_by_name(crew):
    crew.answers["worker"] = [work(tool(left="two"))] * 2
    assert (await crew.run()).failure == "invalid_tool_arguments"
    crew.answers |= {"planner": [plan()], "worker": [work(tool("locked_out"))]}
    assert "NO_SUCH_KEY" in (await crew.run()).detail  # Before anybody is asked to approve it.
    assert (await crew.run(msgspec.structs.replace(TASK, answer_seconds=0.2))).failure == "planner_silent"
    assert (await crew.executor.handoff(crew.id)).result.startswith("planner_silent: ")
    assert await crew.run({"text": "No roles"}) is None
    assert (await crew.executor.handoff(crew.id)).result.startswith("invalid_job: ")


async def test_a_consequential_tool_waits_for_approval_and_for_a_pause_to_end(crew, tmp_path):
    log = tmp_path / "log"
    crew.answers["worker"] = [work(tool("deploy", log=str(log)))]
    running = asyncio.create_task(crew.run())
    approval = await eventually(crew.approval)
    assert approval.details == {"log": str(log)}
    assert [one.cause for one in await crew.operator.history(about=approval.id, kind="approval")] == [crew.id]
    await crew.operator.pause(crew.executor.name)
    await crew.operator.approve(approval.id)

    async def is_held_up():
        return (await crew.operator.who(crew.executor.name))[0].stop == "stopped"

    await eventually(is_held_up)
    assert not log.exists()
    await crew.operator.resume(crew.executor.name)
    assert ((await running).failure, log.read_text()) == (None, "deployed\n")


async def test_a_denied_tool_does_not_run(crew, tmp_path):
    crew.answers["worker"] = [work(tool("deploy", log=str(tmp_path / "log")))]
    running = asyncio.create_task(crew.run())
    await crew.operator.deny((await eventually(crew.approval)).id, "Not today")
    result = await running
    assert (result.failure, "Not today" in result.detail) == ("tool_not_approved", True)
    assert not (tmp_path / "log").exists()


async def test_a_run_killed_during_its_tool_never_repeats_it(crew, tmp_path):
    log = tmp_path / "log"
    crew.answers["worker"] = [work(tool("linger", log=str(log)))]
    roles = ["--planner", "planner", "--worker", "worker", "--critic", "critic"]
    command = [SQUADBUS, "run", "task", "Linger", *roles, "--tools", TOOLS, "--lease", "120"]
    with subprocess.Popen(command, env=crew.member.env) as executor:
        try:
            pid = int(await eventually(lambda: log.exists() and log.read_text()))
        finally:
            executor.kill()
    await ended(pid)
    [claim] = await crew.executor.claims()
    await claim.release("its executor died")
    done = await asyncio.to_thread(crew.member.run, "run", "serve", claim.id, "--tools", TOOLS, "--json")
    assert (done.returncode, json.loads(done.stdout)["code"]) == (1, "tool_outcome_unknown")
    assert log.read_text() == f"{pid}\n"


async def test_after_a_bad_verdict_it_says_that_the_tool_ran_and_a_retry_asks_only_the_critic(crew):
    crew.answers |= {"worker": [work(tool(left=2))], "critic": [verdict() + verdict(False)] * 2 + [verdict()]}
    result = await crew.run()
    assert (result.failure, result.tool_ran) == ("invalid_critic_output", True)
    assert "The tool add has already run" in (await crew.executor.handoff(crew.id)).result
    await crew.executor.retry(crew.id)
    crew.heard.clear()
    result = await run_task(crew.executor, await crew.executor.claim(crew.id), load_registry(TOOLS))
    assert (result.failure, result.tool_result) == (None, 3)
    assert [question.data["role"] for question in crew.heard] == ["critic"]
    trace = crew.member.json("run", "replay", crew.id)[0]["trace"]
    assert [entry["type"] for entry in trace].count("tool_started") == 1


@pytest.mark.parametrize(("budget", "status"), [(5, 0), (0.05, 1)])
def test_roles_can_be_acp_agents_whose_requests_are_denied_and_whose_spending_is_capped(
    squad, tmp_path, budget, status
):
    touched, script = tmp_path / "touched", tmp_path / "script.json"
    turns = [
        [["say", f"My plan:\n{plan('Model')}"]],
        [["run", f"touch {touched}"], ["say", work()]],
        [["say", verdict()]],
    ]
    script.write_text(json.dumps({"*": turns}))
    agent = f"model: {shlex.join([sys.executable, scripted_agent.__file__, str(script)])}"
    roles = "--planner", "model", "--worker", "model", "--critic", "model"
    [result] = squad.alice.json(
        "run", "task", "Do it", *roles, "--acp", agent, "--budget", budget, "--as", unique("executor"), status=status
    )
    assert result.get("code") == (None if status == 0 else "budget_spent")
    assert not touched.exists()
