"""A real squad for tests: nats-server, Redis and the hub's processes, on a free loopback port."""

import asyncio
import inspect
import itertools
import json
import os
import subprocess
import time

import squadbus
from squadbus.hub import runner
from squadbus.hub.run import processes
from squadbus.hub.setup import founding
from squadbus.identity.home import Home
from tests.everything_runs import recording_command

SQUADBUS = str(recording_command())
PATIENCE = 60
_numbers = itertools.count(1)


def unique(word):
    """A name that no other test on a shared hub uses."""
    return f"{word}{next(_numbers)}"


async def eventually(condition, timeout=PATIENCE):
    """Waits until a function, sync or async, gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.02)


async def receive(agent, count=1):
    """The agent's next messages, acknowledged."""
    messages = []
    async with asyncio.timeout(PATIENCE):
        async for message in agent.inbox():
            message.acknowledge()
            messages.append(message)
            if len(messages) == count:
                break
    return messages


async def unread(agent):
    return [message async for message in agent.inbox(wait=0)]


class Member:
    """One device: a home of its own."""

    def __init__(self, name, home):
        self.name, self.home = name, home

    @property
    def env(self):
        return os.environ | {"SQUADBUS_HOME": str(self.home)}

    def connect(self, agent=None, **options):
        return squadbus.connect(agent, home=self.home, **{"patience": PATIENCE} | options)

    def run(self, *arguments, **options):
        command = [SQUADBUS, *map(str, arguments)]
        options = {"stdin": subprocess.DEVNULL} | options if "input" not in options else options
        return subprocess.run(command, capture_output=True, text=True, **{"env": self.env, "timeout": 120} | options)

    def json(self, *arguments, status=0):
        """The command's output, one object for each line."""
        done = self.run(*arguments, "--json")
        assert done.returncode == status, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]


class Squad:
    """`alice` founds it and is its operator."""

    def __init__(self, path, name="acme"):
        self.path = path
        self.alice = Member("alice", path / "alice")
        self.folder = founding.prepare(Home(self.alice.home), name, "alice", "127.0.0.1:0")

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.down()

    def up(self):
        runner.start_detached(self.folder)

    def down(self):
        processes.stop_all(self.folder)

    def process(self, name):
        """The psutil.Process of "nats-server", "redis", "controller", "history" or "runner"; None while it is down."""
        return processes.living(self.folder).get(name)

    async def member(self, name=None):
        """A new member, or another device of an existing one."""
        name = name or unique("bob")
        async with self.alice.connect(presence=False) as operator:
            invitation = await operator.invite(name)
        member = Member(name, self.path / unique(f"{name}-device"))
        await squadbus.join(invitation.code, home=member.home)
        return member
