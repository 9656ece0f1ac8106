"""A pause suspends what no gate can stop, and `stopped` is said only while that is seen to hold."""

import asyncio
import json
import subprocess
from contextlib import closing, suppress

import psutil
import pytest

from squadbus.base.process_tree import is_suspended
from tests.adapters.stand_in import Device, StandIn, hears, is_gone
from tests.squad import eventually, unique
from tests.vendors.connected import presence


@pytest.fixture
async def operator(squad):
    async with squad.alice.connect() as operator:
        yield operator


@pytest.fixture
def start_job(tmp_path):
    """Starts a command that runs until the test ends, in one of the ways that a shell tool can."""
    jobs = []

    async def start(agent, how="{}", **options):
        file = tmp_path / unique("pid")
        agent.shell(how.format(f"sh -c 'echo $$ > {file}; exec sleep 600'"), **options)
        jobs.append(psutil.Process(int(await eventually(lambda: file.exists() and file.read_text()))))
        return jobs[-1]

    yield start
    for job in jobs:
        with suppress(psutil.Error):
            if (shell := job.parent()) and "exec sleep 600" in " ".join(shell.cmdline()):
                shell.kill()  # a suspended one would never notice that its job has ended
        with suppress(psutil.Error):
            job.kill()


async def test_background_and_detached_commands_are_suspended_until_it_is_resumed(agent, device, operator, start_job):
    jobs = [await start_job(agent, how) for how in ("{}", "env -i {}; true", "{} >/dev/null 2>&1 &")]
    agent.session = "cleared"
    await agent.hook("SessionStart", source="clear")
    async with StandIn(device) as other:
        others = await start_job(other)
        await operator.pause(agent.address)
        await presence(operator, agent.address, stop="stopped")
        await eventually(lambda: all(map(is_suspended, jobs)))
        assert not any(map(is_suspended, [others, psutil.Process(agent.process.pid)]))
    (killed := device.daemon()).kill()

    async def has_a_new_daemon():
        """A hook that reaches the dying one starts none. A real agent's relay would."""
        assert "paused" in await agent.denial()
        with suppress(psutil.NoSuchProcess):
            return device.daemon() != killed

    await eventually(has_a_new_daemon)
    await operator.resume(agent.address)
    await eventually(lambda: not any(map(is_suspended, jobs)))


async def test_a_call_in_progress_may_finish_unless_the_pause_is_for_now(agent, operator, start_job):
    earlier = await start_job(agent)
    await agent.hook("PreToolUse", tool_name="Bash", tool_use_id="long")
    in_progress = await start_job(agent)
    await operator.pause(agent.address)
    await presence(operator, agent.address, stop="mid_tool")
    await eventually(lambda: is_suspended(earlier))
    assert not is_suspended(in_progress)
    await operator.pause(agent.address, now=True)
    await presence(operator, agent.address, stop="stopped")
    await eventually(lambda: is_suspended(in_progress))


@pytest.mark.parametrize("tool", ["Bash", "WebFetch"])
async def test_a_call_that_has_no_process_to_suspend_is_not_called_stopped(agent, operator, tool):
    await agent.hook("PreToolUse", tool_name=tool, tool_use_id="waiting")
    await operator.pause(agent.address, now=True)
    await presence(operator, agent.address, stop="mid_tool")


async def test_what_a_call_leaves_running_is_suspended_when_it_ends(agent, operator, start_job):
    await agent.hook("PreToolUse", tool_name="Bash", tool_use_id="server")
    await operator.pause(agent.address)
    job = await start_job(agent)
    await agent.hook("PostToolUse", tool_name="Bash", tool_use_id="server")
    await presence(operator, agent.address, stop="stopped")
    await eventually(lambda: is_suspended(job))


@pytest.mark.parametrize("move", ["starts a command", "is continued", "turns hooks off", "calls with no hook"])
async def test_if_it_moves_anyway_its_report_changes_and_the_pauser_is_told(
    agent, operator, start_job, move, tmp_path, request
):
    job, transcript, project = await start_job(agent), tmp_path / "transcript", tmp_path / "project"
    transcript.touch()
    subprocess.run(["git", "init", "-q", project], check=True)
    await agent.hook("Stop", transcript_path=str(transcript), cwd=str(project))
    await operator.pause(agent.address)
    await presence(operator, agent.address, stop="stopped")

    def moves():
        if move == "is continued":
            job.resume()
        elif move == "calls with no hook":
            with transcript.open("a") as file:
                file.write('{"type":"tool_use","id":"toolu_1","name":"Edit"}\n')
        return agent.record.moved

    if move == "starts a command":  # It may be suspended before it could write down its number.
        before = set((host := psutil.Process(agent.process.pid)).children())
        agent.shell("exec sleep 600")
        [job] = await eventually(lambda: set(host.children()) - before)
        request.addfinalizer(job.kill)
    elif move == "turns hooks off":
        (project / ".claude").mkdir()
        (project / ".claude/settings.json").write_text(json.dumps({"disableAllHooks": True}))
    else:
        while not moves():
            await asyncio.sleep(1.2)
    await presence(operator, agent.address, stop="unenforceable")
    await hears(operator, f"{agent.address} is paused, but no longer stopped")
    await eventually(lambda: is_suspended(job))


async def test_a_cli_that_it_started_is_paused_with_it_and_counts_in_its_report(agent, device, operator):
    async with StandIn(device, env={"CLAUDE_CODE_SESSION_ID": agent.session}) as nested:
        await nested.hook("PreToolUse", tool_name="Bash", tool_use_id="long")
        await operator.pause(agent.address)
        await presence(operator, agent.address, stop="mid_tool")
        await nested.hook("PostToolUse", tool_name="Bash", tool_use_id="long")
        await presence(operator, agent.address, stop="stopped")
        assert "paused" in await nested.denial()
        async with StandIn(device, env={"CLAUDE_CODE_SESSION_ID": nested.session}) as deeper:
            assert "paused" in await deeper.denial()
        await operator.resume(agent.address)
        await eventually(lambda: not nested.record.paused)
        assert await nested.denial() is None


async def test_quitting_is_no_way_out_for_it_or_for_its_jobs(device, operator, start_job):
    async with StandIn(device) as agent:
        job = await start_job(agent, "{} >/dev/null 2>&1 &")
        await operator.pause(agent.address)
        await eventually(lambda: is_suspended(job))
    async with StandIn(device, session=agent.session) as resumed:
        await eventually(lambda: resumed.record.hosting.host.pid == resumed.process.pid)
        assert (resumed.name, is_suspended(job)) == (agent.name, True)
        assert "paused" in await resumed.denial()
    await operator.resume(agent.address)
    await eventually(lambda: not is_suspended(job))
    await eventually(lambda: is_gone(operator, agent.address))


IN_A_PID_NAMESPACE = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]


@pytest.mark.heavy
async def test_a_cli_in_its_own_pid_namespace_is_known_by_its_socket(agent, device, operator):
    async with StandIn(device, launcher=IN_A_PID_NAMESPACE) as boxed:
        assert boxed.record.hosting.host.pid == psutil.Process(boxed.process.pid).children()[0].pid
        await operator.pause(boxed.address)
        await presence(operator, boxed.address, stop="stopped")
        assert "paused" in await boxed.denial()
        assert await agent.denial() is None


@pytest.mark.heavy
async def test_one_that_the_daemon_cannot_see_is_gated_but_not_called_stopped(squad, operator):
    with closing(Device(await squad.member())) as device:
        async with StandIn(device, launcher=IN_A_PID_NAMESPACE), StandIn(device, "outside") as outside:
            (device.home / "adapter/pid").unlink()  # It is no number of this namespace.
            assert json.loads(await outside.tool("status"))["me"] == f"{device.member.name}/outside"
            await operator.pause(outside.address)
            await presence(operator, outside.address, stop="unenforceable")
            outside.session = "cleared"
            assert "paused" in await outside.denial()
