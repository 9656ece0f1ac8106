"""Pages of an export, read from the streams and not from the index. The ledger comes first: it says whom to trust."""

import time

import msgspec
from msgspec import Raw

from squadbus.bus.nats.connection import Connection
from squadbus.bus.redaction import Found, read_stream
from squadbus.bus.wire import subjects
from squadbus.bus.wire.export import BEGINNING, SEAL_SUBJECT, VERSION, Export, ExportPage, Kept, Seal, Sealed, digest
from squadbus.bus.wire.frames import Author, Trust
from squadbus.hub.extents import extents
from squadbus.hub.history.index import PAGE_BYTES

_SHALLOW = 500  # levels of nesting that any reader's JSON parser manages


def _export_order(stream: str) -> tuple[bool, str]:
    return stream not in (subjects.LEDGER, BEGINNING[0]), stream


async def export_page(connection: Connection, author: Author, trust: Trust, action: Export) -> ExportPage:
    stored = await extents(connection)
    until = action.until or max(time.time_ns() // 1000, *(extent.last_stored for extent in stored.values()))
    after = through = action.after or BEGINNING
    names = sorted((name for name in stored if _export_order(name) >= _export_order(after[0])), key=_export_order)
    lines: list[bytes] = []
    listed: list[tuple[str, int, str]] = []
    ends: dict[str, int] = {}
    size = 0
    for name in names:
        end = stored[name].last
        async for found in read_stream(connection, trust, name, after[1] if name == after[0] else 0, end):
            if found.microseconds > until:
                end = found.stored.sequence - 1
                break
            line = _line(found)
            if (size := size + len(line) + 100) > PAGE_BYTES and lines:
                break
            lines.append(line)
            through = (name, found.stored.sequence)
            listed.append((*through, digest(line)))
        if size > PAGE_BYTES and through != (name, end):
            break
        ends[name], through = end, (name, end)
    last = len(ends) == len(names)
    left = sum(stored[name].last - through[1] * (name == through[0]) for name in names if name not in ends)
    seal = author.seal_one(SEAL_SUBJECT, Seal(VERSION, until, after, through, listed, ends, last))
    lines.insert(0, msgspec.json.encode(Sealed(Raw(seal))))
    return ExportPage([Raw(line) for line in lines], until, None if last else through, left)


def _line(found: Found) -> bytes:
    stored, wire = found.stored, found.stand_in or found.stored.data
    place = found.stream, stored.sequence, found.microseconds // 1000, stored.subject
    if _is_json_line(wire):
        return msgspec.json.encode(Kept(*place, Raw(wire), redacted=found.redacted))
    return msgspec.json.encode(Kept(*place, junk=wire))


def _is_json_line(wire: bytes) -> bool:
    """A member can store any bytes, and they must not break the page that carries them."""
    try:
        if wire.count(b"[") + wire.count(b"{") > _SHALLOW:
            msgspec.json.decode(b"[" * _SHALLOW + wire + b"]" * _SHALLOW, type=Raw)
        return b"\n" not in wire and len(msgspec.json.decode(wire.decode(), type=Raw)) == len(wire)
    except (ValueError, RecursionError):
        return False
