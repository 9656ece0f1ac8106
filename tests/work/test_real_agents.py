"""`squadbus work` with the vendors' real agents, on a scripted model."""

import asyncio
import re
import shutil
import subprocess
import threading
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from squadbus.base.process import is_alive
from squadbus.supervisor.driven import driven_launches
from squadbus.vendors.acp import ACP
from squadbus.work.log import read_log
from squadbus.work.store import Store
from tests.squad import Member, Squad
from tests.vendors.isolation import isolated
from tests.vendors.model_apis import Call, Fail, Read, Say, Shell, Tool, Write
from tests.vendors.model_settings import use_scripted_model
from tests.vendors.sandbox import Sandbox, until
from tests.work.project import CHECK, Project, ended, git

SECONDS = 200
CHOSEN_MODELS = dict.fromkeys(("kimi", "qwen", "vibe"), "m2") | {"kilo": "mock/m2", "gemini": "gemini-2.5-pro"}
KEYS = {"claude": "ANTHROPIC", "gemini": ("GEMINI", "GOOGLE")}


class Sandboxed(Member):
    """Some agents use any vendor's key that they find, so each gets only those of the vendors named."""

    def __init__(self, member, sandbox, *vendors):
        super().__init__(member.name, member.home)
        self._sandbox, self._foreign = sandbox, [keys for vendor, keys in KEYS.items() if vendor not in vendors]

    @property
    def env(self):
        own = {name: value for name, value in self._sandbox.env.items() if not any(map(name.startswith, self._foreign))}
        return own | {"SQUADBUS_HOME": str(self.home)}


def shell(vendor, command):
    """Codex asks only about what would leave its sandbox."""
    leaving = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It must"}
    return Tool("exec_command", leaving) if vendor == "codex" else Shell(command)


def call_who(vendor):
    if vendor == "qwen":
        return Tool("tool_call", {"name": "mcp__squadbus__who", "arguments": {}})
    if vendor == "vibe":
        return Tool("run_typescript", {"code": "async function main() { return await tools.mcp_squadbus.who({}) }"})
    return Call("who")


def endless_commands():
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * (process.cmdline() == ["tail", "-f", "shared.txt"])
    return found


def story(*members):
    return lambda: "\n".join(f"{e.agent} {e.kind}: {e.text[:300]}" for one in members for e in read_log(one.home))


@isolated
@pytest.mark.parametrize("vendor", list(ACP))
async def test_it_is_denied_a_request_is_stopped_by_a_pause_and_finishes(vendor, tmp_path):
    with Sandbox() as sandbox, Squad(tmp_path) as squad:
        model = use_scripted_model(sandbox, vendor)
        project, explain = Project(Sandboxed(squad.alice, sandbox, vendor), tmp_path / "files"), story(squad.alice)
        paused = threading.Event()
        model.script(call_who(vendor), shell(vendor, "touch forbidden.txt"), shell(vendor, "tail -f shared.txt"))
        model.script(lambda _: paused.wait(SECONDS) and Say())
        agent = f"{vendor}/{CHOSEN_MODELS[vendor]}" if vendor in CHOSEN_MODELS else vendor
        options = "--agent", agent, "--allow", "tail", "--check", "grep hello greeting.txt", "--until-done"
        async with squad.alice.connect(presence=False) as alice:
            with project.running(project.backlog("Greet"), *options) as runner:
                (request,) = await until(lambda: alice.approvals() if runner.poll() is None else [0], SECONDS, explain)
                assert request and request.deed == "run: touch forbidden.txt", runner.poll() and runner.stdout.read()
                await alice.deny(request.id)

                await until(lambda: endless_commands() or runner.poll() is not None, SECONDS, explain)
                assert runner.poll() is None, explain()
                processes = [
                    *endless_commands(),
                    *(p for launch in driven_launches(squad.alice.home) for p in launch.members()),
                ]
                await alice.pause()

                async def is_stopped():
                    return (await alice.who(name=request.asker))[0].stop == "stopped"

                await until(is_stopped, SECONDS, explain)
                assert not any(map(is_alive, processes))
                model.forget_script()
                paused.set()
                model.script(*[Fail(400, "invalid_request_error", "Bad request")] * bool(ACP[vendor].error_words))
                (worktree,) = Store(squad.alice.home, project.batch).worktrees.glob("acme-1-*")
                model.script(Read(str(worktree / "shared.txt")))
                model.script(Write(str(worktree / "greeting.txt"), "hello\n"), Say("I wrote the greeting."))
                await alice.resume()
                assert await until(lambda: runner.poll() is not None or alice.approvals(), SECONDS, explain) is True, (
                    explain()
                )
                print(explain())
                report = await ended(runner)
            done = await alice.handoff("acme-1")
    assert git(project.path, "ls-tree", "--name-only", project.branch).split() == ["greeting.txt", "shared.txt"]
    assert done.result.endswith("I wrote the greeting.")
    assert done.result_data["rounds"] == 1 + bool(ACP[vendor].error_words)
    assert any(request.asker in result for result in model.requests[-1].results), "who was answered, and remembered"
    assert "start" in model.requests[-1].results[-2]
    if vendor in CHOSEN_MODELS and vendor != "gemini":
        assert model.requests[-1].body["model"] == "m2"
    usage, used = report["usage"], sum(model.usage) * len(model.requests)
    assert usage["uncounted"] or used / 2 <= usage["input_tokens"] + usage["output_tokens"] <= used
    if vendor == "claude":  # At $0.0006 a call, with one side call in each process: the resumed cost counts once.
        assert usage["usd"] <= 0.00061 * (len(model.requests) + 2)


@isolated
def test_a_missing_login_is_found_before_any_claim(tmp_path):
    with Sandbox() as sandbox:
        shutil.rmtree(sandbox.home)
        sandbox.home.mkdir()
        del sandbox.env["MOCK_KEY"]
        project = Project(Sandboxed(Member("new", tmp_path / "home"), sandbox), tmp_path / "files")
        needing_one = [vendor for vendor in ACP if vendor not in ("kilo", "opencode")]  # Those have free models.
        done = project.run(project.backlog("a"), *(f"--agent={vendor}" for vendor in needing_one), timeout=SECONDS)
    assert done.returncode == 1 and not (tmp_path / "home/hub").exists()
    for vendor in needing_one:
        assert re.search(f"{vendor} is not logged in .* Run `{ACP[vendor].login}`", done.stderr), done.stderr


class Programmer:
    """One model for all vendors, which answers by what it was last told."""

    def __init__(self):
        self.reviews, self.prompts = Counter(), Counter()
        self.both_began, self.is_hanging, self.was_killed = threading.Barrier(2), threading.Event(), threading.Event()

    def step(self, vendor, request):
        told = [
            n for n, (role, text) in enumerate(request.messages) if role == "user" and re.search(r"[Tt]ask acme-", text)
        ]
        if not request.tools or not told:
            return Say("ok")
        prompt = request.messages[told[-1]][1]
        number = int(re.findall(r"(?:Task|for task) acme-(\d+)", prompt)[-1])
        if "Review a change" in prompt:
            return Say(
                "Say please.\nVERDICT: changes" if number == 4 and "+please" not in prompt else "VERDICT: approve"
            )
        if any(role == "tool" for role, _ in request.messages[told[-1] :]):
            return Say(f"Result of number {number}.")
        self.prompts[number] += 1
        command = self._command(number, prompt, is_first=self.prompts[number] == 1)
        return shell(vendor, command) if command else Say("Should it be red or blue?")

    def _command(self, number, prompt, is_first):
        if number in (1, 2) and is_first:
            self.both_began.wait(SECONDS)
            return f"echo {number} >shared.txt"
        if number == 5 and is_first:
            self.is_hanging.set()
            self.was_killed.wait(SECONDS)
        if "conflicts with yours" in prompt:
            return "echo 1 and 2 >shared.txt"
        if number == 6 and "Blue." not in prompt:
            return None
        word = (
            "BROKEN" if number == 3 and "check failed" not in prompt else "please" if "Say please" in prompt else "ok"
        )
        before = f"test -e {number - 7}.txt && " if number > 9 else ""
        return f"{before}echo {word} >{number}.txt"


@isolated
async def test_twenty_tasks_two_members_three_vendors_and_all_that_goes_wrong(tmp_path):
    with Sandbox() as sandbox, Squad(tmp_path) as squad:
        programmer = Programmer()
        for vendor, model in sandbox.models.items():
            model.next_step = lambda request, vendor=vendor: programmer.step(vendor, request)
        hers = Project(Sandboxed(squad.alice, sandbox, "claude"), tmp_path / "files")
        hers.publish()
        his = Project(Sandboxed(await squad.member("bob"), sandbox, "gemini"), tmp_path / "files", hers)
        hers.member.json("senders", "allow", "bob")
        his.member.json("senders", "allow", "alice")
        backlog = hers.backlog(*(f"t{n}" + f" (after: t{n - 7})" * (n > 9) for n in range(1, 21)))
        shared = "--review", "codex", "--check", CHECK, "--remote", "origin", "--permissions", "allow", "--until-done"
        explain = story(hers.member, his.member)
        async with squad.alice.connect(presence=False) as alice:

            async def having(state, count=1):
                with suppress(Exception):
                    return (await alice.batch(hers.batch)).counts.get(state, 0) >= count

            with hers.running(backlog, "--agent", "claude=2", *shared) as first:
                await until(lambda: having("claimed"), SECONDS, explain)
                with his.running("--agent", "codex", "--agent", "gemini", *shared) as second:
                    await until(programmer.is_hanging.is_set, SECONDS, explain)
                    launches = [one for member in (hers.member, his.member) for one in driven_launches(member.home)]
                    next(one for one in launches if one.vendor and "/acme-5-" in one.cwd).process.find().kill()
                    programmer.was_killed.set()

                    await until(lambda: having("blocked"), SECONDS, explain, pause=0.2)
                    assert (await alice.handoff("acme-6")).result == "Should it be red or blue?"
                    await alice.retry("acme-6", text="Blue.")

                    await until(lambda: having("done", 8), SECONDS, explain, pause=0.2)
                    for name in ("runner", "nats-server", "redis", "controller", "history"):
                        if process := squad.process(name):
                            process.kill()
                    await asyncio.to_thread(squad.down)
                    await asyncio.to_thread(squad.up)

                    await until(lambda: first.poll() is not None and second.poll() is not None, SECONDS, explain)
                    reports = [await ended(first), await ended(second)]
            done = [await alice.handoff(f"acme-{n}") for n in range(1, 21)]
            causes = Counter(note.data["cause"] for note in await alice.history(kind="round"))
    assert [report["counts"] for report in reports] == [{"merged": 20}] * 2
    assert sorted(hers.merged()) == sorted(his.merged()) == sorted(f"t{n}" for n in range(1, 21))
    assert causes == dict.fromkeys(("check_failed", "changes_requested", "conflict", "agent_failed"), 1), explain()
    assert {one.result_data["vendor"] for one in done} == {"claude", "codex", "gemini"}
    assert (hers.show("shared.txt"), hers.show("4.txt")) == ("1 and 2", "please")
    for commit in git(hers.path, "rev-list", hers.branch).split():
        git(hers.path, "checkout", "-q", "--detach", commit)
        subprocess.run(CHECK, shell=True, cwd=hers.path, check=True)
