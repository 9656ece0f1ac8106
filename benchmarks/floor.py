"""The least that a signed, synced round trip can cost: nats-server and Ed25519, with none of squadbus between them.

It signs, checks and stores as often as squadbus does with separate agents, and does nothing else: no JSON, no accounts,
no cursors, no rules, no Redis, and one bare socket for each process.
Usage: python -m benchmarks.floor mail|handoff
"""

import asyncio
import itertools
import json
import sys
from pathlib import Path

import nats
import uvloop

from benchmarks.measure import HOST, PAYLOAD, measure, sandbox, shared_port, wait_file
from squadbus.hub.run.binaries import NATS, find_or_fetch
from squadbus.identity.keys import SecretKey, is_signed

PORT = shared_port()
KEY = SecretKey(bytes(32))
FRAME = PAYLOAD.encode().ljust(1000)  # with its certificates, a real one is as long
BATCH = range(6, 25)  # as many frames as share a sync; neither 16 nor 64 is quicker


class Peer(asyncio.Protocol):
    """Hands each frame's subject to `heard`, once it has checked the signature."""

    def __init__(self, name, heard):
        self.name, self.heard, self.buffer = name, heard, b""
        self.queue, self.storing, self.batches = [], False, itertools.count()

    async def connect(self):
        self.socket, _ = await asyncio.get_running_loop().create_connection(lambda: self, HOST, PORT)
        self.socket.write(b'CONNECT {"headers":true}\r\nSUB live.%s.> 1\r\nSUB ack.%s 2\r\n' % (self.name, self.name))
        return self

    def data_received(self, data):
        buffer, at = self.buffer + data, 0
        while (end := buffer.find(b"\r\n", at)) >= 0:
            words = buffer[at:end].split()
            if words[0] in (b"MSG", b"HMSG"):
                if len(buffer) < (end := end + 2 + int(words[-1])) + 2:
                    break
                if words[2] == b"2":
                    self.on_stored()
                else:
                    frame = buffer[end - 64 - len(FRAME) : end]
                    assert is_signed(KEY.public_bytes, b"", frame[64:128], frame[:64])
                    self.heard(words[1].split(b".")[2:])
            at = end + 2
        self.buffer = buffer[at:]
        self.flush()

    def store(self, subject, frames=1):
        if not self.queue:
            asyncio.get_running_loop().call_soon(self.flush)
        self.queue.append((subject, KEY.sign(b"", FRAME[:64]) + FRAME * frames))
        if len(self.queue) == BATCH[-1]:
            self.flush()

    def flush(self):
        if self.storing or not self.queue:
            return
        queue, self.queue, id = self.queue, [], next(self.batches)
        together, commands = len(queue) >= BATCH[0], []
        for number, (subject, frame) in enumerate(queue, 1):
            head = b"Nats-Batch-Id: %d\r\nNats-Batch-Sequence: %d\r\n" % (id, number) if together else b""
            is_last = number == len(queue)
            head = b"NATS/1.0\r\n%s%s\r\n" % (head, b"Nats-Batch-Commit: 1\r\n" * (together and is_last))
            sizes = len(head), len(head) + len(frame)
            commands.append(b"HPUB %s %s %d %d\r\n" % (subject, (b"ack." + self.name) * is_last, *sizes))
            commands += head, frame, b"\r\n"
        self.storing = True
        self.socket.write(b"".join(commands))

    def on_stored(self):
        self.storing = False


def publication(subject):
    return b"PUB live.%s %d\r\n%s%s\r\n" % (subject, 64 + len(FRAME), KEY.sign(b"", FRAME[:64]), FRAME)


class Controller(Peer):
    """Stores one record for all the calls that have come, and then sends each worker its signed answer."""

    def __init__(self):
        super().__init__(b"controller", self.on_call)
        self.calls, self.answers = [], []

    def on_call(self, words):
        self.calls.append(words)

    def flush(self):
        if self.calls and not self.storing:
            calls, self.calls = self.calls, []
            self.queue.append((b"ledger.record", KEY.sign(b"", FRAME[:64]) + FRAME * len(calls)))
            super().flush()
            for kind, lanes in calls:
                if kind == b"offer":
                    self.answers += [publication(b"worker.grant.%s" % lane) for lane in lanes.split(b",")]
                elif kind == b"complete":
                    self.answers.append(publication(b"worker.receipt.%s" % lanes))
            done = b",".join(lanes for kind, lanes in calls if kind == b"complete")
            self.answers.append(publication(b"caller.done.%s" % (done or b",")))

    def on_stored(self):
        self.socket.write(b"".join(self.answers))
        self.answers, self.storing = [], False


async def other_side(role):
    def echo(words):
        peer.store(b"caller.done.%s" % words[1])

    def work(words):
        call = b"complete" if words[0] == b"grant" else b"claim"
        peer.socket.write(publication(b"controller.%s.%s" % (call, words[1])))

    peer = Controller() if role == "controller" else Peer(role.encode(), echo if role == "echo" else work)
    await peer.connect()
    Path(role).touch()
    await asyncio.Event().wait()


async def drive(kind):
    waiting, offers, numbers, loop = {}, [], itertools.count(), asyncio.get_running_loop()

    def heard(words):
        for lane in filter(None, words[1].split(b",")):
            waiting.pop(lane).set_result(PAYLOAD)

    def send_offers():
        peer.socket.write(publication(b"controller.offer.%s" % b",".join(offers)))
        offers.clear()

    async def round_trip():
        answer = waiting[lane := b"%d" % next(numbers)] = loop.create_future()
        if kind == "mail":
            peer.store(b"echo.mail.%s" % lane)
        else:
            if not offers:
                loop.call_soon(send_offers)
            offers.append(lane)
        return await answer

    peer = await Peer(b"caller", heard).connect()
    await measure(round_trip, f"floor {kind}", [])


async def make_streams():
    client = await nats.connect(f"nats://{HOST}:{PORT}")
    for name in ("caller", "echo", "ledger"):
        live = {"src": ">", "dest": "live.>"} if name != "ledger" else None
        stream = {"name": name, "subjects": [f"{name}.>"], "allow_atomic": True, "republish": live}
        await client.request(f"$JS.API.STREAM.CREATE.{name}", json.dumps(stream).encode())
    await client.close()


def main(kind):
    with sandbox() as (folder, spawn):
        config = {"listen": f"{HOST}:{PORT}", "jetstream": {"store_dir": ".", "sync_interval": "always"}}
        Path(folder, "nats.conf").write_text(json.dumps(config))
        spawn(find_or_fetch(NATS), "-c", "nats.conf", "-l", "nats.log", port=PORT)
        uvloop.run(make_streams())
        code = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r}); from benchmarks.floor import *; "
        for role in ["echo"] if kind == "mail" else ["controller", "worker"]:
            spawn(sys.executable, "-c", f"{code}uvloop.run(other_side({role!r}))")
            wait_file(f"{folder}/{role}")
        uvloop.run(drive(kind))


if __name__ == "__main__":
    main(sys.argv[1])
