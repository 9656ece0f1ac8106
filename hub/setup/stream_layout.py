"""The squad's streams. Nothing on disk expires."""

import asyncio
from typing import Any

import msgspec

from squadbus.base.errors import Refused, Unreachable
from squadbus.bus import redaction
from squadbus.bus.nats import streams
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire import subjects
from squadbus.bus.wire.subjects import ANY

_SECOND_NS = 1_000_000_000
_REPLICAS = 3


def _stream(name: str, *captures: str, **settings: Any) -> dict[str, Any]:
    return {
        "name": name,
        "subjects": list(captures),
        "storage": "file",
        # With "s2", nats-server 2.15.1 left a restarted replica unable to write ("s2: corrupt input"), for good.
        "compression": "none",
        "allow_direct": True,
        "republish": {"src": ">", "dest": subjects.live(">")},
        "duplicate_window": _SECOND_NS,  # unused: one sender's id would swallow another's message
        **settings,
    }


def shared_streams() -> list[dict[str, Any]]:
    return [
        _stream(subjects.LEDGER, subjects.LEDGER_RECORD, republish=None),
        _stream(subjects.CHANNELS, subjects.channel(ANY, ANY), allow_atomic=True),
        _stream(subjects.NOTES, subjects.note(ANY, ANY), allow_atomic=True),
        _stream(subjects.LINKS, subjects.across(ANY, "mail.>"), allow_atomic=True),  # what we send to linked squads
        _stream(subjects.LINK_CURSORS, subjects.link_cursor(ANY, ANY), max_msgs_per_subject=1, republish=None),
        _stream(subjects.FILES, subjects.chunk(ANY, ANY, ANY), republish=None),
        _stream(redaction.STREAM, redaction.SUBJECTS),
        _stream(subjects.DIRECTORY, "directory.>", max_msgs_per_subject=1),
        # In memory: a command is acknowledged by its receipt, and the ledger keeps the command with it.
        _stream(
            subjects.COMMANDS,
            subjects.call(ANY, ANY, ANY),
            storage="memory",
            max_age=10 * _SECOND_NS,
            max_bytes=32 * 1024 * 1024,
        ),
    ]


def inbox_stream(member_id: str) -> dict[str, Any]:
    """One for each member: a member can read only its own, and they fsync side by side."""
    captures = subjects.mail(member_id, ANY, ANY), subjects.seen(member_id, ANY, ANY)
    return _stream(subjects.inbox_stream(member_id), *captures, allow_atomic=True)


def replicas(connection: Connection) -> int:
    return _REPLICAS if connection.clustered else 1


async def lacks_nodes(system: Connection) -> bool:
    """Whether a cluster knows that it has too few nodes to place another stream."""
    if not system.clustered:
        return False
    report = await system.request("$SYS.REQ.SERVER.PING.JSZ", b'{"leader_only": true}')
    others = msgspec.json.decode(report.data)["data"]["meta_cluster"].get("replicas", ())
    return 1 + sum(not node.get("offline") for node in others) < _REPLICAS


def nodes_missing() -> Refused:
    return Refused(
        "nodes_missing",
        f"A new squad or member needs {_REPLICAS} NATS nodes, and fewer are heard. An operator should run each with "
        "`squadbus hub node`, and see that they reach each other's route ports. Then try again.",
    )


async def ensure_streams(connection: Connection, configs: list[dict[str, Any]]) -> None:
    await asyncio.gather(*(_ensure(connection, config) for config in configs))


async def _ensure(connection: Connection, config: dict[str, Any]) -> None:
    """Creates the stream, or gives one that an earlier version made the settings of this one."""
    try:
        stored = (await streams.manage(connection, f"STREAM.INFO.{config['name']}"))["config"]
    except Unreachable as error:
        if error.code == "jetstream" and connection.clustered:  # a new cluster elects nobody until every node is there
            raise Unreachable(*nodes_missing().args) from None
        raise
    except Refused as refusal:
        if refusal.code != "not_found":
            raise
        await _create(connection, config)
        return
    if any(stored.get(setting) != value for setting, value in config.items()):
        await streams.manage(connection, f"STREAM.UPDATE.{config['name']}", stored | config, timeout=30)


async def _create(connection: Connection, config: dict[str, Any]) -> None:
    config = config | {"num_replicas": replicas(connection)}
    try:
        await streams.manage(connection, f"STREAM.CREATE.{config['name']}", config, timeout=30)
    except Refused as refusal:
        raise (nodes_missing() if "no suitable peers" in refusal.message else refusal) from None
