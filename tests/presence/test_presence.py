import subprocess
import sys

from squadbus.base.workplace import repository_and_branch
from squadbus.bus.directory import Pause
from squadbus.presence.model import OFFLINE_AFTER_MS, Beat, Details
from squadbus.presence.roster import Roster
from tests.squad import eventually, unread

T = 1_000_000


def beat(state="working", quiet_ms=0, **gate):
    return Beat(state, Details(), quiet_ms, stall_after_ms=300_000, **gate)


def describe(roster, now, pauses=()):
    return roster.describe("bob/coder", (), pauses, now)


def test_a_frozen_agent_with_a_live_heartbeat_is_not_shown_as_working():
    roster = Roster(0)
    roster.beat("m", "s", "bob/coder", 1, beat(quiet_ms=400_000), T)
    presence = describe(roster, T)
    assert (presence.state, presence.last_heartbeat, presence.last_progress) == ("stalled", T, T - 400_000)


def test_silence_is_unknown_to_a_new_controller_and_then_offline():
    assert describe(Roster(T), T + 1).state == "offline"
    roster = Roster(T, ["bob/coder"])
    assert describe(roster, T + 1).state == "unknown"
    roster.beat("m", "s", "bob/coder", 5, beat(), T)
    assert not roster.beat("m", "s", "bob/coder", 5, beat(), T + OFFLINE_AFTER_MS)
    roster.expire(T + OFFLINE_AFTER_MS + 1)
    assert describe(roster, T + OFFLINE_AFTER_MS + 1).state == "offline"


def test_an_agent_is_only_as_stopped_as_its_least_stopped_process():
    roster, pauses = Roster(0), [Pause("squad", "alice", T)]
    roster.beat("m", "one", "bob/coder", 1, beat(gate="stopped", pause_seen=T - 5), T)
    assert describe(roster, T, pauses).stop == "unreachable"
    roster.beat("m", "one", "bob/coder", 2, beat(gate="stopped", pause_seen=T), T)
    roster.beat("m", "two", "bob/coder", 1, beat(gate="mid_tool", pause_seen=T), T)
    assert describe(roster, T, pauses).stop == "mid_tool"
    roster.end("m", "two")
    assert (describe(roster, T, pauses).state, describe(roster, T, pauses).stop) == ("paused", "stopped")


def test_a_worktree_reports_its_repository_and_its_own_branch(tmp_path):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-C", tmp_path / "shop"]
    (tmp_path / "shop" / "src").mkdir(parents=True)
    for step in (["init", "-b", "main"], ["commit", "--allow-empty", "-m", "x"], ["worktree", "add", "../fix"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    assert repository_and_branch(tmp_path / "shop" / "src") == ("shop", "main")
    assert repository_and_branch(tmp_path / "fix") == ("shop", "fix")


AGENT = """
import asyncio, squadbus
async def main():
    async with squadbus.connect("coder", capabilities=["Python"], vendor="acme", model="m1") as coder:
        coder.report("waiting", activity="May I run the tests?")
        await asyncio.Event().wait()
asyncio.run(main())
"""


async def test_the_roster_follows_a_real_process_and_keeps_its_capabilities(squad):
    bob = await squad.member()
    async with bob.connect("watcher") as watcher:

        async def coder_if(state):
            return [one for one in await watcher.who(bob.name) if (one.name, one.state) == (f"{bob.name}/coder", state)]

        async def stored(state):
            records = await watcher.history(kind="presence", about=f"{bob.name}/coder")
            return records and records[-1].data["state"] == state

        with subprocess.Popen([sys.executable, "-c", AGENT], env=bob.env) as process:
            try:
                (coder,) = await eventually(lambda: coder_if("waiting"))
                await eventually(lambda: stored("waiting"))
            finally:
                process.kill()
        assert (coder.vendor, coder.model, coder.activity) == ("acme", "m1", "May I run the tests?")
        (coder,) = await eventually(lambda: coder_if("offline"))
        assert coder.capabilities == ("python",)
        assert coder.name in [one.name for one in await watcher.who(capability="python")]
        await eventually(lambda: stored("offline"))
        assert await unread(watcher) == []  # presence starts nobody's turn
