"""The ways in which real CLIs go on working without passing the gate."""

import asyncio
import json
import re

import psutil
import pytest

from squadbus.base.process_tree import is_suspended
from tests.adapters.stand_in import hears
from tests.squad import SQUADBUS
from tests.vendors.connected import ConnectedSandbox, Gate, delegating, presence, script_by_prompt
from tests.vendors.isolation import isolated
from tests.vendors.model_apis import Call, Say, Shell, Tool
from tests.vendors.sandbox import UNPROMPTED, until

CODER = "alice/coder"


async def sleeper(seconds):
    def find():
        return next(
            (one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"] == ["sleep", seconds]), None
        )

    return await until(find)


async def claude_as_coder(sandbox):
    return await sandbox.terminal("claude", *UNPROMPTED["claude"], env={"SQUADBUS_AGENT": "coder"})


@isolated
@pytest.mark.parametrize("opened", ["in this turn", "earlier"])
async def test_what_a_paused_codex_types_into_its_open_shell_runs_only_once_it_is_resumed(opened, own_squad):
    def types(request):
        shell = int(re.search(r"session ID (\d+)", "".join(request.results))[1])
        return Tool("write_stdin", {"session_id": shell, "chars": "touch typed\n", "yield_time_ms": 1000})

    async with own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            model, thinking = await sandbox.connect("codex"), Gate(None)
            terminal = await sandbox.start("codex", "coder")
            model.script(Tool("exec_command", {"cmd": "bash --norc", "tty": True, "yield_time_ms": 500}))
            model.script(*[Say("Shell open")] * (opened == "earlier"), lambda r: thinking(r) or types(r), Say("Typed"))
            await terminal.submit("open a shell")
            if opened == "earlier":
                await terminal.shows("Shell open")
                await terminal.submit("carry on")
            await thinking.reached()
            await alice.pause(CODER)
            await presence(alice, CODER, stop="stopped")
            thinking.open()
            await terminal.shows("Typed")
            assert not (sandbox.project / "typed").exists()
            await alice.resume(CODER)
            await until((sandbox.project / "typed").exists, explain=terminal.screen)

            if opened == "earlier":
                await until(lambda: model.saw("may now go on") and "• ok" in terminal.screen())
                model.script(Tool("exec_command", {"cmd": f"{SQUADBUS} send alice hi", "yield_time_ms": 30_000}))
                model.script(Say("Tried it"))
                await presence(alice, CODER, state="idle")
                await terminal.submit("use the command")
                await terminal.shows("Tried it")
                assert "Codex's sandbox" in model.requests[-1].results[-1]


@isolated
async def test_claudes_background_command_is_suspended_and_so_is_its_subagents_if_the_pause_is_for_now(own_squad):
    async with own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            in_background = Tool("Bash", {"command": "true; sleep 601", "run_in_background": True})
            parent = [in_background, delegating("claude", "Look around"), Say("Handed on")]
            scripts = {"get going": parent, "Look around": [Shell("sh -c 'sleep 602'")]}
            script_by_prompt(await sandbox.connect("claude"), scripts)
            terminal = await claude_as_coder(sandbox)
            await terminal.submit("get going")
            await terminal.shows("Handed on")
            background, subagents = await sleeper("601"), await sleeper("602")
            await alice.pause(CODER)
            await presence(alice, CODER, stop="mid_tool")
            await until(lambda: is_suspended(background))
            assert not is_suspended(subagents)
            await alice.pause(CODER, now=True)
            await presence(alice, CODER, stop="stopped")
            await until(lambda: is_suspended(subagents))
            await alice.resume(CODER)
            await until(lambda: not (is_suspended(background) or is_suspended(subagents)))


@isolated
async def test_a_branch_that_turns_hooks_off_is_not_called_stopped(own_squad):
    async with own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            await sandbox.connect("claude")
            await claude_as_coder(sandbox)
            await presence(alice, CODER)
            await alice.pause(CODER)
            await presence(alice, CODER, stop="stopped")
            (sandbox.project / ".claude").mkdir(exist_ok=True)
            (sandbox.project / ".claude/settings.json").write_text(json.dumps({"disableAllHooks": True}))
            await presence(alice, CODER, stop="unenforceable")
            await hears(alice, "disableAllHooks")
            assert (await sandbox.doctor())["coder"] is False


@isolated
async def test_clear_in_one_of_two_codex_terminals_is_no_way_out_of_a_pause(own_squad):
    async with own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            model, terminals = await sandbox.connect("codex"), {}
            for name in ("one", "two"):
                terminals[name] = await sandbox.start("codex", name)
                model.script(Say("Greeted"))
                await terminals[name].submit("hello")
                await terminals[name].shows("Greeted")
            await alice.pause("one")
            await terminals["one"].submit("/clear")
            await until(
                lambda: "Greeted" not in terminals["one"].screen() and "mock-model" in terminals["one"].screen()
            )
            for name in ("one", "two"):
                model.script(Shell(f"touch {name}"), Say("Tried it"))
                await terminals[name].submit("touch a file")
                await terminals[name].shows("Tried it")
            assert [(sandbox.project / name).exists() for name in ("one", "two")] == [False, True]


@isolated
async def test_a_claude_that_a_paused_claude_started_is_paused_too(own_squad):
    async with own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            thinking = Gate(Shell("touch forbidden"))
            nests = Shell("claude -p Look' 'around --dangerously-skip-permissions")
            scripts = {"Look around": [Call("status"), thinking], "get going": [nests, Say("Parent done")]}
            script_by_prompt(await sandbox.connect("claude"), scripts)
            terminal = await claude_as_coder(sandbox)
            await terminal.submit("get going")
            await thinking.reached()
            await alice.pause(CODER)
            await presence(alice, CODER, stop="mid_tool")
            thinking.open()
            await terminal.shows("Parent done")
            await presence(alice, CODER, stop="stopped")
            assert not (sandbox.project / "forbidden").exists()


@isolated
async def test_claude_in_its_own_pid_namespace_is_reported_and_obeys(own_squad):
    in_namespace = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    in_namespace += ["unshare", "--map-user=1000", "--map-group=1000"]
    async with own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            model, thinking = await sandbox.connect("claude"), Gate(Shell("touch forbidden"))
            await sandbox.start("claude", "outside")
            await presence(alice, "alice/outside")
            model.script(thinking)
            command = [*in_namespace, "claude", "-p", "go", *UNPROMPTED["claude"]]
            run = asyncio.create_task(sandbox.run(*command, env={"SQUADBUS_AGENT": "coder"}))
            await thinking.reached()
            await sandbox.squadbus("pause")
            await presence(alice, CODER, stop="stopped")
            thinking.open()
            await run
            assert not (sandbox.project / "forbidden").exists()
