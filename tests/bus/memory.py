"""A hub's server in memory, on a virtual clock. One seed gives the delays and breaks of one run."""

import asyncio
import json
import random
import selectors
import shutil
import time
from collections import defaultdict, deque
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import NamedTuple
from unittest import mock

import squadbus
from squadbus.bus import directory
from squadbus.bus.nats.connection import Connection
from squadbus.bus.nats.streams import timestamp
from squadbus.bus.nats.transport import DialError, Received
from squadbus.bus.wire import subjects
from squadbus.bus.wire.frames import Author
from squadbus.identity.home import Home

AGENTS = ("reader", "asker", "one", "two")


class _Clock(selectors.DefaultSelector):
    """Where the event loop would sleep, time jumps."""

    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        assert self.now < 100_000, "the run does not end"
        return []


@contextmanager
def _virtual_time():
    clock, epoch = _Clock(), 1_800_000_000
    with (
        mock.patch.object(time, "monotonic", lambda: clock.now),
        mock.patch.object(time, "time", lambda: epoch + clock.now),
        mock.patch.object(time, "time_ns", lambda: int((epoch + clock.now) * 1e9)),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
    ):
        yield runner


def simulate(squad, seed, scenario):
    """`squad` lends its keys, and need not be running."""
    random.seed(seed)
    shutil.rmtree(squad.alice.home / "readers", ignore_errors=True)

    async def run():
        return await scenario(MemoryHub(squad, seed))

    with _virtual_time() as runner:
        return runner.run(run())


@cache
def _matches(pattern, subject):
    wanted, tokens = pattern.split("."), subject.split(".")
    if wanted[-1] == ">":
        wanted[-1:] = ["*"] * max(len(tokens) - len(wanted) + 1, 1)
    return len(wanted) == len(tokens) and all(one in ("*", token) for one, token in zip(wanted, tokens, strict=True))


class _Kept(NamedTuple):
    sequence: int
    subject: str
    data: bytes
    microseconds: int

    def headers(self, previous):
        fields = (self.subject, self.sequence, timestamp(self.microseconds), previous)
        form = (
            "NATS/1.0\r\nNats-Subject: %s\r\nNats-Sequence: %d\r\nNats-Time-Stamp: %s\r\nNats-Last-Sequence: %d\r\n\r\n"
        )
        return (form % fields).encode()


class MemoryHub:
    def __init__(self, squad, seed):
        self.random = random.Random(seed)
        self.streams = defaultdict(list)
        self.links = []
        self.down = False
        self.frozen = set()  # streams that take writes and say nothing
        self.clock_error = 0  # in seconds
        self.batches = 0
        self.home = Home(squad.alice.home)
        self.author = Author(squad.folder.credential)
        self._staged, self._ticks = defaultdict(list), 0
        me = self.home.device
        self.squad = directory.Squad("acme", 1, {me.member: directory.Member(me.member, me.member_id)}, (), {})
        self.store(subjects.SQUAD_ENTRY, directory.squad_frame(self.author, self.squad))
        for subject in map(subjects.agent_entry, AGENTS):
            self.store(subject, self.author.seal_one(subject, directory.Holders((me.member,))))

    def agent(self, name, patience=600):
        agent = squadbus.connect(name, home=self.home.path, presence=False, patience=patience)
        agent.session.connection.dial = self.dial
        return agent

    def connection(self):
        connection = Connection(self.agent("one").session.connection.endpoint)
        connection.dial = self.dial
        return connection

    async def dial(self, endpoint, name, listener):
        if self.down:
            raise DialError
        link = _Link(self, listener)
        self.links.append(link)
        listener.writable(link)
        return link

    def cut_all(self):
        for link in list(self.links):
            link.cut()

    async def keep_cutting(self, mean_seconds=0.5):
        while True:
            await asyncio.sleep(self.random.expovariate(1 / mean_seconds))
            if self.links:
                self.random.choice(self.links).cut()

    def store(self, subject, data):
        stream = self.streams[_stream_of(subject)]
        previous = next((kept.sequence for kept in reversed(stream) if kept.subject == subject), 0)
        self._ticks += 2
        now = int((time.time() + self.clock_error) * 1e6) + self._ticks
        stream.append(kept := _Kept(len(stream) + 1, subject, data, now))
        self._broadcast(subjects.live(subject), data, kept.headers(previous))
        return kept.sequence

    def take(self, subject, data, reply, headers):
        if subject.startswith("fetch."):
            self._fetch(self.streams[subject.removeprefix("fetch.")], json.loads(data), reply)
        elif subject.startswith("reply."):
            self._broadcast(subject, data)
        elif _stream_of(subject) not in self.frozen:
            staged = self._staged[headers.get("Nats-Batch-Id")]
            staged.append((subject, data))
            if "Nats-Batch-Id" not in headers or "Nats-Batch-Commit" in headers:
                self.batches += len(staged) > 1
                sequences = [self.store(*one) for one in self._staged.pop(headers.get("Nats-Batch-Id"))]
                self._broadcast(reply, b'{"seq":%d}' % sequences[-1])

    def _fetch(self, stream, query, reply):
        subject = query.get("last_by_subj") or query.get("next_by_subj")
        found = [
            kept for kept in stream[query.get("seq", 1) - 1 :] if subject is None or _matches(subject, kept.subject)
        ]
        if "start_time" in query:
            since = round(datetime.fromisoformat(query["start_time"]).timestamp() * 1e6)
            found = [kept for kept in found if kept.microseconds >= since]
        if not found:
            self._broadcast(reply, b"", b"NATS/1.0 404 Message Not Found\r\n\r\n")
            return
        count = self.random.randint(1, min(query.get("batch", 1), 20))  # as if the batch had run out of bytes
        for kept in found[-1:] if "last_by_subj" in query else found[:count]:
            self._broadcast(reply, kept.data, kept.headers(0))
        if "batch" in query:
            self._broadcast(reply, b"", b"NATS/1.0 204 EOB\r\nNats-Num-Pending: %d\r\n\r\n" % len(found[count:]))

    def _broadcast(self, subject, data, headers=b""):
        for link in self.links:
            link.deliver(subject, Received(subject.encode(), data, headers, b""))


def _stream_of(subject):
    return {"directory": subjects.DIRECTORY, "call": subjects.COMMANDS}.get(
        subject.split(".")[0]
    ) or subjects.stream_of(subject)


class _Link:
    """A transport. Each direction keeps its order, and a cut loses whatever is on the way."""

    clustered = is_mid_message = False

    def __init__(self, hub, listener):
        self.heard_at = time.monotonic()
        self._hub, self._listener = hub, listener
        self._subscriptions, self._once = {}, set()
        self._out, self._back = deque(), deque()

    def publish(self, subject, data, reply, headers, ahead=()):
        for one_subject, one_data, one_headers in ahead:
            self._send(self._out, self._hub.take, one_subject, one_data, "", one_headers or {})
        self._send(self._out, self._hub.take, subject, data, reply.decode(), headers or {})

    def subscribe(self, sid, subject):
        self._send(self._out, self._subscriptions.__setitem__, sid, subject)

    def unsubscribe(self, sid, after=0):
        if not after:  # the connection ignores what comes after the first
            self._send(self._out, self._subscriptions.pop, sid, None)

    def ping(self, answered):
        self._send(self._out, self._send, self._back, answered)

    def excuse_silence(self):
        pass

    async def close(self):
        self._end()

    def cut(self):
        self._end()
        self._listener.broken()

    def deliver(self, subject, received):
        for sid, pattern in self._subscriptions.items():
            if _matches(pattern, subject):
                self._send(self._back, self._hand_over, sid, received)

    def _hand_over(self, sid, received):
        self.heard_at = time.monotonic()
        if subscription := self._listener.handlers.get(sid):
            subscription[1](received)

    def _send(self, queue, function, *arguments):
        if self in self._hub.links:
            queue.append((function, arguments))
            delay = self._hub.random.choice((0, 0.001, 0.04)) * self._hub.random.random()
            asyncio.get_running_loop().call_later(delay, self._arrive, queue)

    def _arrive(self, queue):
        if queue:
            function, arguments = queue.popleft()
            function(*arguments)

    def _end(self):
        if self in self._hub.links:
            self._hub.links.remove(self)
        self._out.clear()
        self._back.clear()
