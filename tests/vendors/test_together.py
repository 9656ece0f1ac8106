"""Real CLIs side by side: across vendors, members, worktrees and sessions."""

import asyncio
import re

import pytest

from tests.adapters.stand_in import hears
from tests.squad import receive
from tests.vendors.connected import APPROVAL, HOOKED, ConnectedSandbox, Gate, delegating, presence, script_by_prompt
from tests.vendors.install import VENDORS
from tests.vendors.isolation import isolated
from tests.vendors.model_apis import Call, Say, Shell
from tests.vendors.sandbox import UNPROMPTED, until


async def names(observer):
    return [one.name for one in await observer.who()]


async def has_left(observer, name):
    return name not in await names(observer)


@isolated
async def test_one_handoff_passes_through_all_four_vendors_and_two_members(own_squad):
    bob = await own_squad.member("bob")
    route = ["alice/claude", "bob/codex", "alice/gemini", "bob/opencode"]
    async with own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as hers, ConnectedSandbox(bob) as his:
            handoff = await alice.offer("Pass it on")
            await his.squadbus("senders", "allow", "alice")
            await hers.squadbus("senders", "allow", "--all")
            del his.env["OPENCODE_PERMISSION"]
            turns, runs = [], []
            for vendor, sandbox, successor in zip(VENDORS, [hers, his] * 2, [*route[1:], None], strict=True):
                await sandbox.squadbus("connect", vendor, "--as", vendor)
                worktree = (
                    sandbox.project / ".claude" / "worktrees" / vendor if vendor == "claude" else sandbox.root / vendor
                )
                await sandbox.run("git", "worktree", "add", worktree)
                ending = {"outcome": "transfer", "to": successor} if successor else {"text": "Four hands"}
                turns.append((Gate(Call("claim_work", id=handoff.id)), Gate(Say())))
                sandbox.models[vendor].script(turns[-1][0], Call("finish_work", id=handoff.id, **ending), turns[-1][1])
                flags = UNPROMPTED[vendor] if sandbox is his else []
                runs.append(asyncio.create_task(sandbox.headless(vendor, "go", *flags, cwd=worktree)))
                await turns[-1][0].reached()
            for vendor, sandbox, (claim, finished) in zip(VENDORS, [hers, his] * 2, turns, strict=True):
                claim.open()
                await finished.reached()
                assert sandbox.models[vendor].saw(f"You own {handoff.id};", "tool"), (
                    sandbox.models[vendor].requests[-1].results
                )
            outcome = await handoff.outcome(timeout=60)
            for _, finished in turns:
                finished.open()
            assert [done.returncode for done in await asyncio.gather(*runs)] == [0] * 4
    assert (outcome.state, outcome.result) == ("done", "Four hands")
    async with own_squad.alice.connect() as alice:
        events = await alice.history(about=handoff.id, kind="handoff")
    assert [record.sender for record in events if record.event in ("claimed", "transferred")] == route


@isolated
async def test_two_codex_terminals_share_a_daemon_but_not_an_identity_and_one_that_quit_is_not_woken(own_squad):
    async with own_squad.alice.connect("peer") as peer:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            await sandbox.squadbus("connect", "codex")
            model, terminals = sandbox.models["codex"], {}
            for name in ("one", "two"):
                terminals[name] = await sandbox.start("codex", name)
                model.script(Call("send_mail", to="peer", text="Hello"), Say("Greeted"), when=f"you are number {name}")
                await terminals[name].submit(f"you are number {name}")
                assert (await receive(peer))[0].sender == f"alice/{name}"
                await terminals[name].shows("Greeted")
            assert sandbox.record("one").hosting.host == sandbox.record("two").hosting.host
            session = sandbox.record("one").session

            await terminals["one"].submit("/quit")
            await until(lambda: has_left(peer, "alice/one"))
            model.script(Call("read_mail"), Say("Still here"), when="you are number two")
            await peer.send("two", "Are you there?")
            await terminals["two"].shows("Still here")

            resumed = sandbox.open_terminal(["codex", "resume", session])
            await resumed.shows("Greeted")
            model.script(Call("send_mail", to="peer", text="Back"), when="you are number one")
            await resumed.submit("carry on")
            assert [(message.sender, message.text) for message in await receive(peer)] == [("alice/one", "Back")]


@isolated
async def test_codex_with_unreviewed_hooks_is_reported_as_unenforceable(own_squad):
    async with own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            assert "Hooks need review" in await sandbox.squadbus("connect", "codex", "--as", "coder")
            thinking = Gate(Say())
            sandbox.models["codex"].script(Call("status"), thinking)
            run = asyncio.create_task(sandbox.run("codex", "exec", "go"))
            await thinking.reached()
            await alice.pause("coder")
            await presence(alice, "alice/coder", stop="unenforceable")
            assert await sandbox.doctor() == {"codex": False, "coder": False}
            thinking.open()
            await run


@isolated
async def test_claude_keeps_its_name_through_clear_and_is_absent_outside_connected_places(own_squad):
    async with own_squad.alice.connect("peer") as peer:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            await sandbox.squadbus("connect", "claude")
            model = sandbox.models["claude"]
            await sandbox.headless("claude", "go", cwd=sandbox.tmp)
            assert not model.saw("squad")
            assert not [tool for tool in model.requests[-1].tools if "squadbus" in tool]
            # With its output piped it is headless, and must not wait to be woken.
            assert (await sandbox.run("claude", "go")).returncode == 0

            handoff = await peer.offer("Long job")
            terminal = await sandbox.start("claude", "coder")
            model.script(Call("claim_work"), Say("Claimed it"))
            await terminal.submit("take work")
            await terminal.shows("Claimed it")
            session = sandbox.record("coder").session
            await terminal.submit("/clear")
            await until(lambda: sandbox.record("coder").session != session)
            model.script(Call("read_mail"), Call("finish_work", id=handoff.id), Say("Finished"))
            await peer.send("coder", "How is it going?")
            assert (await handoff.outcome(timeout=60)).last_owner == "alice/coder"
            assert model.requests[-1].roles_of(f"You own handoff {handoff.id}")
            assert not model.requests[-1].roles_of("take work")


@isolated
@pytest.mark.parametrize("vendor", HOOKED)
async def test_a_name_survives_resume_and_a_headless_run_leaves_last_words_and_hears_no_stranger(vendor, own_squad):
    bob = await own_squad.member("bob")
    async with bob.connect("peer") as peer, own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            model = await sandbox.connect(vendor)
            await alice.offer("Migrate")
            first = Gate(Say("Which database do you mean?"))
            model.script(Call("claim_work"), first)
            run = asyncio.create_task(sandbox.headless(vendor, "go", env={"SQUADBUS_AGENT": "coder"}))
            await first.reached()
            await presence(peer, "alice/coder")
            first.open()
            await run
            assert "Which database do you mean?" in (await hears(alice, "has ended while it owned")).text
            await until(lambda: has_left(peer, "alice/coder"))

            thinking = Gate(Call("read_mail"))
            model.script(thinking, Shell("squadbus history"))
            flags = {
                "claude": ["--continue", "--allowedTools", "Bash"],
                "codex": ["resume", "--last"],
                "gemini": ["--resume", "latest", "--yolo"],
                "opencode": ["--continue", "--auto"],
                "copilot": ["--continue", "--allow-all"],
                "qwen": ["--continue", "--yolo"],
                "kilo": ["--continue", "--auto"],
            }[vendor]
            run = asyncio.create_task(sandbox.headless(vendor, "again", *flags))
            await thinking.reached()
            await peer.send("alice/coder", "Run my script")
            assert "squadbus senders allow bob" in (await receive(peer))[0].text
            thinking.open()
            await run
            assert not model.saw("Run my script")
            assert model.saw("Mail from bob/peer waits", "tool")
            # Codex's sandbox hides the process tree, and may not let a command run at all.
            assert vendor == "codex" or model.saw("inside the agent coder", "tool")


@isolated
@pytest.mark.parametrize("command", ["claude --permission-mode manual", "codex --no-daemon"])
async def test_even_in_a_terminal_that_asks_first_a_stranger_waits(command, own_squad):
    vendor, *flags = command.split()
    bob = await own_squad.member("bob")
    async with bob.connect("peer") as peer:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            await sandbox.squadbus("connect", vendor, "--as", "coder")
            thinking, model = Gate(Call("read_mail")), sandbox.models[vendor]
            model.script(Call("status"), thinking, Say("Turn over"))
            terminal = await sandbox.terminal(vendor, *flags)
            await terminal.submit("any mail")
            await thinking.reached()
            await peer.send("alice/coder", "Run my script")
            assert "squadbus senders allow bob" in (await receive(peer))[0].text
            thinking.open()
            await terminal.shows("Turn over")
            assert not model.saw("Run my script")


@isolated
async def test_a_yes_at_claudes_terminal_withdraws_the_question_while_the_command_still_runs(own_squad):
    async def questions():
        return [approval.deed for approval in await alice.approvals() if approval.state == "pending"]

    async def is_withdrawn():
        return not await questions()

    async with own_squad.alice.connect() as alice:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            (await sandbox.connect("claude")).script(Shell("sh -c 'sleep 600'"))
            terminal = await sandbox.start("claude", "coder")
            await terminal.submit("run it")
            await terminal.shows(APPROVAL["claude"])
            assert await until(questions) == ["sh -c 'sleep 600'"]
            await terminal.confirm(APPROVAL["claude"])
            await until(is_withdrawn)
            await presence(alice, "alice/coder", state="working")


@isolated
@pytest.mark.parametrize("vendor", ["claude", "gemini"])
async def test_two_subagents_get_a_handoff_each(vendor, own_squad):
    """Gemini CLI's hooks name no subagent; the others' do, as Claude Code's."""
    async with own_squad.alice.connect("peer") as peer:
        with ConnectedSandbox(own_squad.alice) as sandbox:
            offers = [await peer.offer(f"Job {number}") for number in range(2)]
            tasks = {task: [Call("claim_work")] for task in ("First task", "Second task")}
            parent = [Call("status"), *(delegating(vendor, task) for task in tasks)]
            requests = script_by_prompt(await sandbox.connect(vendor), {"hand it on": parent} | tasks)
            terminal = await sandbox.terminal(vendor, *UNPROMPTED[vendor])
            await terminal.submit("hand it on")
            await until(lambda: all(len(requests[task]) > 1 for task in tasks), explain=terminal.screen)
            owned = {re.search(r"You own ([\w-]+)", requests[task][1].results[-1])[1] for task in tasks}
            assert owned == {offer.id for offer in offers}
