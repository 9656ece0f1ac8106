"""What the fuzzers run. Each target takes any bytes, and raises only if it has found a fault.

A member can sign anything, and anyone can work out a checksum, so the targets do both for the fuzzer. Otherwise it
would never get past those checks.
"""

import zlib
from contextlib import suppress
from copy import copy

import msgspec
from msgspec import Raw

from schemas import vectors
from schemas.catalog import frame_bodies
from squadbus.base.errors import Refused
from squadbus.bus.mailbox.read_progress import letters_in
from squadbus.bus.nats.streams import Stored
from squadbus.bus.nats.tls import connect_options
from squadbus.bus.rpc.calls import SCHEMA, Call, result_type
from squadbus.bus.rpc.server import ActionReader
from squadbus.bus.wire.frames import Frame, Trust
from squadbus.bus.wire.mail import INBOX
from squadbus.control.core.transaction import command, question
from squadbus.control.handoff_actions import Block, Claim, Offer
from squadbus.control.squad_actions import GetStatus
from squadbus.identity.certificates import verify_chain
from squadbus.identity.invites import Code, HubLocation, Invite, JoinRequest, LinkInvite, LinkRequest
from squadbus.identity.keys import to_text
from tests.control.tabletop import Tabletop

DECODERS = {kind: msgspec.json.Decoder(Frame[body]) for kind, body in frame_bodies().items()}
GOOD_FRAMES = vectors.vectors()["frames"]
READER = ActionReader([*command, *question])
ACTORS = ("alice", "alice/planner", "bob", "bob/coder")
CODES: tuple[type[Code], ...] = (Invite, LinkInvite, HubLocation)


def frame(data):
    """The bytes are tried as a whole frame, and as a body that an agent has signed."""
    trust, signed = Trust(vectors.ROOT_KEY), vectors.signed(data)
    for good in GOOD_FRAMES:
        with suppress(Refused):
            trust.open(data, good["subject"], DECODERS[good["kind"]])
            assert data.decode() == good["wire"], "a frame that nobody signed was believed"
    subject = next((good["subject"] for good in GOOD_FRAMES if good["subject"].encode() in data), vectors.MAIL_SUBJECT)
    for decoder in DECODERS.values():
        with suppress(Refused):
            opened, signer = trust.open(signed, subject, decoder)
            assert (signer, opened.sender) == (vectors.AGENT.signer, "alice/coder")
            # The ledger and exports embed frames, so what opens must be readable deeper down, and from a deeper stack.
            msgspec.json.decode(b"[" * 200 + signed + b"]" * 200, type=Raw)
            signed.decode()
            msgspec.json.encode(opened)
    list(letters_in(Stored(1, subject, signed, b""), INBOX, trust))


def _table_with_work():
    table = Tabletop("alice/planner", "bob/coder")
    for title in ("Claimed", "On offer", "Blocked"):
        table.do("alice/planner", Offer(title, batch="b"))
    table.do("bob/coder", Claim("acme-1"))
    table.do("bob/coder", Block("acme-3", table.do("bob/coder", Claim("acme-3")).fence, "Why?"))
    table.do("bob", GetStatus())  # so that its signer is known, should it be revoked
    return table


START = _table_with_work()


def commands(data):
    """Each line is a byte that picks the sender, then an action. They run through the real rules, and a restart."""
    table = copy(START)
    table.ledger = list(START.ledger)
    table.restart(lose_archive=True)
    for line in data.split(b"\n")[:8]:
        try:
            action = READER.read(Call(SCHEMA, "request", 0, Raw(line[1:])))
            result = table.do(ACTORS[line[0] % len(ACTORS)], action)
        except Refused as refusal:
            assert refusal.code != "internal_error", "a rule failed"
            msgspec.json.encode(refusal.message)
        else:
            msgspec.json.decode(msgspec.json.encode(result), type=result_type(type(action)))
    table.engine.save()
    rows = list(table.archive.open_rows())
    table.restart(lose_archive=True)
    table.engine.save()
    assert sorted(map(repr, table.archive.open_rows())) == sorted(map(repr, rows)), "the ledger replays differently"


def invite(data):
    """The bytes are tried as a typed code, as what a code holds, as a request in the lobby, and as a chain."""
    text = data.decode(errors="surrogateescape")  # as a command's arguments are
    for kind in CODES:
        for code in (text, kind.prefix + to_text(data + zlib.crc32(data).to_bytes(4))):
            with suppress(Refused):
                parsed = kind.parse(code)
                assert kind.parse(parsed.code) == parsed
                assert parsed.is_from(vectors.ROOT_KEY) in (True, False) if kind is HubLocation else parsed.login.jwt
                for address in parsed.address.split(","):
                    connect_options(address, parsed.tls_pin)
    for request in (JoinRequest, LinkRequest):
        try:
            decoded = msgspec.json.decode(data, type=request)
        except (ValueError, RecursionError):
            continue
        decoded.is_proven()
    with suppress(Refused):
        verify_chain(text, vectors.ROOT_KEY)
        assert vectors.AGENT.chain.startswith(text), "a chain that nobody signed was believed"


TARGETS = {"frame": frame, "command": commands, "invite": invite}
