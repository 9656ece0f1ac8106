"""JetStream's own snapshots of a stream. They keep each message's sequence and stored time, which copying would not."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.tasks import wait_for
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import REQUEST_SECONDS, Connection, Received
from squadbus.bus.nats.stream_info import copies_on, stream_infos
from squadbus.bus.wire.frames import Model
from squadbus.identity.keys import random_token

_CHUNK_BYTES = 64 * 1024  # past its window the server sends a chunk every 10 ms, however slowly we write
_RESTORE_CHUNK_BYTES = 512 * 1024
_SILENCE_SECONDS = 30
_UNPACK_SECONDS = 3600
_RESTORE_TRIES = 5

Progress = Callable[[int], None]  # is told of each few bytes done


class Snapshot(Model, frozen=True):
    config: dict[str, Any]
    state: dict[str, Any]  # as the snapshot began


async def take_snapshot(connection: Connection, stream: str, target: IO[bytes], progress: Progress) -> Snapshot:
    ended, failures, chunks = asyncio.Event(), list[Exception](), 0

    def end(failure: Exception | None = None) -> None:
        if failure is not None and not ended.is_set():
            failures.append(failure)
        ended.set()

    def on_break() -> None:
        end(connection.unreachable())

    def on_chunk(received: Received) -> None:
        nonlocal chunks
        if not received.data:
            status = received.headers.removeprefix(b"NATS/1.0").strip().decode()
            end(None if status in ("", "204") else Refused("jetstream", f"The snapshot of {stream} failed: {status}"))
            return
        try:
            target.write(received.data)
        except OSError as error:
            end(error)
        chunks += 1
        progress(len(received.data))
        if received.reply:
            connection.publish(received.reply.decode(), b"")

    subject = f"_INBOX.{random_token()}"
    subscription = connection.subscribe(subject, on_chunk)
    connection.on_break.add(on_break)
    try:
        request = {"deliver_subject": subject, "no_consumers": True, "chunk_size": _CHUNK_BYTES}
        answer = await streams.manage(connection, f"STREAM.SNAPSHOT.{stream}", request, timeout=_SILENCE_SECONDS)
        before = chunks
        while not await wait_for(ended, _SILENCE_SECONDS):
            if before == (before := chunks):
                raise connection.unreachable()
    finally:
        connection.on_break.discard(on_break)
        connection.unsubscribe(subscription)
    if failures:
        raise failures[0]
    return Snapshot(answer["config"], answer["state"])


async def wait_for_replicas(connection: Connection, system: Connection, loaded: list[Snapshot]) -> None:
    """A snapshot is loaded into one node. Until the others have copied it, losing that node would lose it."""
    ends = {snapshot.config["name"]: snapshot.state["last_seq"] for snapshot in loaded}
    for info in await stream_infos(connection):
        stream, group = info["config"]["name"], info.get("cluster", {})
        end = max(ends.get(stream, 0), info["state"]["last_seq"])
        for node in (replica["name"] for replica in group.get("replicas", ())):
            reached, deadline = -1, 0.0
            while (last := await _last_sequence_on(system, node, stream)) < end:
                if reached != (reached := last) or not deadline:
                    deadline = time.monotonic() + _SILENCE_SECONDS
                if time.monotonic() > deadline:
                    raise Refused("restore_failed", f"{node} is not copying {stream}. Are all the nodes running?")
                await asyncio.sleep(0.1)


async def _last_sequence_on(system: Connection, node: str, stream: str) -> int:
    copy = (await copies_on(system, node) or {}).get(stream)
    return copy.last if copy else -1


async def load_snapshot(connection: Connection, snapshot: Snapshot, source: IO[bytes], progress: Progress) -> None:
    stream = snapshot.config["name"]
    subject = await _begin_restore(connection, snapshot)
    patience = REQUEST_SECONDS  # our node may learn only a moment later that another listens on that subject
    while chunk := source.read(_RESTORE_CHUNK_BYTES):
        send = partial(connection.request, subject, chunk, timeout=_SILENCE_SECONDS)
        if error := (await connection.patiently(send, patience)).data:
            raise Refused("restore_failed", f"nats-server refused {stream}: {error.decode()}")
        patience = 0
        progress(len(chunk))
    loaded = msgspec.json.decode((await connection.request(subject, timeout=_UNPACK_SECONDS)).data)
    if "error" in loaded:
        raise Refused("restore_failed", f"nats-server refused {stream}: {loaded['error'].get('description')}")
    if loaded["state"]["last_seq"] < snapshot.state["last_seq"]:
        raise Refused("bad_backup", f"The backup holds only part of {stream}. Use another backup.")


async def _begin_restore(connection: Connection, snapshot: Snapshot) -> str:
    """The subject that takes the snapshot. If the node picked for that loses the election, the stream is made empty."""
    stream = snapshot.config["name"]
    for _ in range(_RESTORE_TRIES):
        answer = await streams.manage(connection, f"STREAM.RESTORE.{stream}", snapshot, timeout=_SILENCE_SECONDS)
        if subject := answer.get("deliver_subject"):
            return str(subject)
        await streams.manage(connection, f"STREAM.DELETE.{stream}", timeout=_SILENCE_SECONDS)
    raise Refused("restore_failed", f"No node would take {stream}. Are all the nodes running?")
