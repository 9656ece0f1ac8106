"""The demo's agents. They are scripts, with no model behind them, and they use only the public SDK.

Each is a process: `python -m squadbus.cli.demo_squad.agents ADDRESS HOME PACE`.
"""

import asyncio
import itertools
import os
import sys
from contextlib import suppress
from typing import NamedTuple

import squadbus
from squadbus import Agent, Claim, Message, Refused


class Profile(NamedTuple):
    vendor: str
    capability: str


PLANNER, TESTER, WRITER, CODERS = "alice/planner", "alice/tester", "carol/writer", ("bob/coder", "carol/coder")
AGENTS = {
    PLANNER: Profile("scripted-a", "plan"),
    TESTER: Profile("scripted-b", "test"),
    CODERS[0]: Profile("scripted-a", "code"),
    CODERS[1]: Profile("scripted-c", "code"),
    WRITER: Profile("scripted-b", "write"),
}
CHANNEL, BATCH = "#release", "release"
FIX, SUITE, NOTES, SIGN = "Fix the flaky checkout", "Run the full suite", "Write release notes", "Sign the macOS build"
_SEARCH, _INSTALL = "Speed up search", "Try the installer"

# title -> the steps of the work, and its result
_WORK = {
    FIX: (("reproducing the failure", "reading cart.py", "adding a lock", "rerunning"), "Two writers shared one cart"),
    SUITE: (("running unit tests", "running API tests", "running browser tests"), "All green"),
    NOTES: (("reading the commits", "drafting"), "Drafted in NOTES.md"),
    _SEARCH: (("profiling", "reading search.py", "adding an index", "migrating", "measuring", "tidying"), "Indexed"),
    _INSTALL: (("downloading", "installing", "first start", "upgrading", "uninstalling"), "It installs"),
    SIGN: (("building the bundle", "signing"), "Signed"),
}
_ANY_WORK = ("reading the task", "working on it", "checking the result"), "Done, as far as a script can"
_RELEASE = (
    (SIGN, "Build the bundle and sign it.", "test"),
    (_SEARCH, "Searching a large catalogue takes seconds.", "code"),
    (NOTES, "From the commits since the last tag.", "write"),
    (_INSTALL, "On a clean machine.", "test"),
)
_CHORES = (
    ("Update dependencies", "code"),
    ("Retest on Python 3.11", "test"),
    ("Trim the slowest query", "code"),
    ("Check upgrade paths", "test"),
)
_LEASE_SECONDS = 5  # short, so that losing an owner does not take long to show
_FOREVER = 86_400


class DemoAgent:
    def __init__(self, agent: Agent, pace: float) -> None:
        self.agent, self.pace = agent, pace
        self.tasks = asyncio.TaskGroup()
        self._first_offer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._has_key = False

    async def run(self) -> None:
        async with self.tasks:
            self.tasks.create_task(self._read_mail())
            if self.agent.name in CODERS:
                await self._race(await self._first_offer)
            while True:
                with suppress(Refused):  # the person at the keyboard may cancel anything
                    await self._work_on(await self.agent.claim(wait=_FOREVER))

    async def _wait(self, seconds: float = 1) -> None:
        await asyncio.sleep(seconds * self.pace)

    async def _read_mail(self) -> None:
        async for message in self.agent.inbox():
            if message.notice is None:
                await self._wait(0.8)
                await self._answer(message)

    async def _answer(self, message: Message) -> None:
        instruction = message.data.get("instruction") if isinstance(message.data, dict) else None
        if instruction is not None:
            self.agent.cause = message.id
            self.tasks.create_task(self._follow(instruction, message))
        elif message.reply_to is None:
            doing = (
                "paused, but mail still flows" if self.agent.pauses else self.agent.heartbeat.details.activity or "idle"
            )
            await message.reply(f"I am only a script, but I hear you. Right now: {doing}.")
        elif message.sender == "alice":
            self.agent.report(activity=None)
            await message.reply("Thank you. Noted.")

    async def _follow(self, instruction: str, message: Message) -> None:
        agent = self.agent
        match instruction:
            case "begin":
                await message.reply("On it. First: what is failing?")
                await self._wait()
                answer = await agent.ask(TESTER, "Which tests fail?", data={"instruction": "failing"}, timeout=_FOREVER)
                await self._wait()
                await agent.send(CHANNEL, f"The tester says: {answer.text}", cause=answer.id)
            case "failing":
                await message.reply("test_checkout, about one run in five.")
            case "offer":
                await self._hand_out_work()
            case "race":
                self._first_offer.set_result(message.data["id"])
            case "finish":
                await agent.offer(SUITE, "Every test, on the fixed branch.", capability="test", batch=BATCH)
            case "chores":
                self.tasks.create_task(self._ask_to_publish())
                await self._keep_busy()

    async def _hand_out_work(self) -> None:
        """The hub never retries work by itself: the offerer is told of a lost owner, and decides."""
        agent = self.agent
        task = "test_checkout fails one run in five. Find the cause and fix it."
        fix = await agent.offer(FIX, task, capability="code", batch=BATCH, lease=_LEASE_SECONDS)
        for coder in CODERS:  # By mail, since the hub drops its notice of an offer that is taken already.
            await agent.send(coder, f"{fix.id} is on offer.", data={"instruction": "race", "id": fix.id})
        await self._wait(3)
        for title, task, capability in _RELEASE:
            await agent.offer(title, task, capability=capability, batch=BATCH)
            await self._wait(0.5)
        while (outcome := await fix.outcome()).state == "orphaned":
            await self._wait(3)
            await agent.send(CHANNEL, f"{outcome.last_owner} is gone, so I am offering {fix.id} again.")
            await self._wait()
            with suppress(Refused):
                await agent.retry(fix.id)

    async def _ask_to_publish(self) -> None:
        agent, action, details = self.agent, "Publish the release", {"version": "2.4.0", "to": "the demo's shop"}
        asked = await agent.request_approval(action, details)
        if (await agent.decision(asked.id, _FOREVER)).state != "approved":
            await agent.send(CHANNEL, "The release stays where it is.")
            return
        await agent.checkpoint()
        with suppress(Refused):
            await agent.use_approval(asked.id, action, details)
            await agent.send(CHANNEL, "2.4.0 is out, or would be if this were not a demo.")

    async def _keep_busy(self) -> None:
        for title, capability in itertools.cycle(_CHORES):
            await self._wait(3)
            await self.agent.checkpoint()
            outcome = await (await self.agent.offer(title, capability=capability, batch="chores")).outcome()
            await self.agent.send(CHANNEL, f"{title}: {outcome.state}.")

    async def _race(self, id: str) -> None:
        try:
            claim = await self.agent.claim(id, wait=_FOREVER if self.agent.pauses else 0)
        except Refused as refusal:
            await self._wait()
            await self.agent.send(CHANNEL, f"Too slow: {refusal.message.split('. ')[0]}.", data={"code": refusal.code})
            return
        await self.agent.send(CHANNEL, f"{id} is mine.")
        with suppress(Refused):
            async with claim:
                for step in itertools.cycle(_WORK[FIX][0][:2]):  # this one is not going to live to finish
                    await self._step(claim, step)

    async def _work_on(self, claim: Claim) -> None:
        steps, result = _WORK.get(claim.title, _ANY_WORK)
        try:
            async with claim:
                for step in steps:
                    await self._step(claim, step)
                await claim.checkpoint()
                if claim.title == SIGN and not self._has_key:
                    self._has_key = True  # so that the viewer's retry succeeds
                    await claim.block("The signing key is locked")
                else:
                    await claim.complete(result)
        finally:
            self.agent.report(activity=None)
        if claim.title == NOTES:
            await self.agent.send("alice", "Should the notes mention the new price list?")
            self.agent.report("waiting", activity="needs alice's word on the price list")

    async def _step(self, claim: Claim, activity: str) -> None:
        await claim.checkpoint()
        self.agent.report(activity=activity)
        await self._wait(1.6)


async def _main(address: str, home: str, pace: str) -> None:
    asyncio.get_running_loop().add_reader(sys.stdin.fileno(), os._exit, 0)  # it ends when the demo has gone
    profile, name = AGENTS[address], address.partition("/")[2]
    async with squadbus.connect(
        name,
        home=home,
        capabilities=[profile.capability],
        patience=60,
        vendor=profile.vendor,
        model="no model",
        host="demo",
    ) as agent:
        await DemoAgent(agent, float(pace)).run()


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
