"""Test vectors, made by the real code from fixed keys and a fixed clock. The keys are public: never use them."""

import hashlib
from typing import Any
from unittest.mock import patch

import msgspec
from msgspec import Raw

from squadbus.bus.rpc.calls import LIFETIME_MS, SCHEMA, Call, Reply
from squadbus.bus.wire import frames, subjects
from squadbus.bus.wire.frames import Author, Item, encode
from squadbus.bus.wire.mail import INBOX, Cursor, Mail
from squadbus.bus.wire.notes import Note
from squadbus.control.handoff_actions import Moved, Offer
from squadbus.identity.certificates import Credential, certificate
from squadbus.identity.invites import DeviceKeys, Invite, JoinRequest, lobby_claims, lobby_inbox
from squadbus.identity.keys import SecretKey, fingerprint, from_text, to_text
from squadbus.identity.logins import sign_jwt
from squadbus.presence.model import Beat, Details

TIME = 1_800_000_000_000
ALICE, BOB = "aliceaaaaa", "bobbbbbbbb"
_NAMES = ("root", "hub", "person", "device", "agent", "login", "invite", "lobby", "stranger")
KEYS = {name: SecretKey(hashlib.sha256(name.encode()).digest()) for name in _NAMES}
ROOT_KEY = KEYS["root"].public

HUB = Credential.of(KEYS["hub"], certificate(KEYS["root"], "hub", "acme", KEYS["hub"].public), ROOT_KEY)
DEVICE = Credential.of(KEYS["device"], HUB.certify("device", f"alice.{ALICE}", KEYS["device"].public), ROOT_KEY)
AGENT = Credential.of(KEYS["agent"], DEVICE.certify("agent", "coder", KEYS["agent"].public), ROOT_KEY)
MAIL_SUBJECT = subjects.mail(BOB, "reviewer", ALICE)


def vectors() -> dict[str, Any]:
    with patch.object(frames, "now_ms", lambda: TIME):
        return {
            "keys": {name: _key(key) for name, key in KEYS.items()},
            "chains": {"hub": HUB.chain, "device": DEVICE.chain, "agent": AGENT.chain},
            "joining": _joining(),
            "frames": _good_frames(),
            "refused": _bad_frames(),
        }


def signed(body: bytes, key: SecretKey = KEYS["agent"]) -> bytes:
    return frames.sign_body(key, body)


def _key(key: SecretKey) -> dict[str, str]:
    return {"seed": to_text(key.seed), "public": key.public, "id": fingerprint(key.public)}


def _joining() -> dict[str, Any]:
    secret, lobby, expires = KEYS["invite"], KEYS["lobby"], TIME // 1000
    login = secret.derive("login")
    jwt = sign_jwt(lobby, lobby_claims(lobby.public_bytes, login.public, expires))
    signature = from_text(jwt.rpartition(".")[2])
    invite = Invite("127.0.0.1:4733", None, ROOT_KEY, secret.seed, expires, lobby.public_bytes, signature)
    keys = DeviceKeys(KEYS["device"].public, KEYS["person"].public, KEYS["login"].public)
    return {
        "code": invite.code,
        "address": invite.address,
        "expires": expires,
        "lobby_login": _key(login),
        "lobby_jwt": invite.login.jwt,
        "lobby_inbox": lobby_inbox(login.public),
        "request": msgspec.to_builtins(JoinRequest.signed(secret, keys)),
    }


def _good_frames() -> list[dict[str, Any]]:
    offer = Call(SCHEMA, "first-offer", TIME + LIFETIME_MS, Raw(encode(Offer("Fix the build", batch="release"))))
    receipt = Reply(1, Raw(encode(Moved("acme-1", "offered"))), record=7)
    mail = [Mail("The build is red"), Mail('Grüße "→" 😀\n', {"line": 12}, asking=True)]
    examples: list[tuple[str, Credential, str, list[Any]]] = [
        ("mail", AGENT, MAIL_SUBJECT, mail),
        ("seen", AGENT, subjects.seen(ALICE, "coder", "cursor"), [Cursor({INBOX: (4, 1)})]),
        ("note", AGENT, subjects.note("review", ALICE), [Note("Looks right", ("acme-1",))]),
        ("beat", AGENT, subjects.heartbeat(ALICE), [Beat("idle", Details(vendor="example"), 0, 300_000)]),
        ("call", AGENT, subjects.call("control", "agent", ALICE), [offer]),
        ("reply", HUB, subjects.reply(ALICE, "example"), [receipt, Reply(2, code="paused", message="Wait.")]),
    ]
    found = []
    for kind, credential, subject, bodies in examples:
        author = Author(credential, "example")
        wire = author.seal(subject, [encode(Item(n, body)) for n, body in enumerate(bodies, 1)])
        ids = [f"{author.tag}-{n}" for n in range(1, len(bodies) + 1)]
        sender = credential.signer.address
        found.append({"kind": kind, "subject": subject, "sender": sender, "ids": ids, "wire": wire.decode()})
    return found


def _bad_frames() -> list[dict[str, str]]:
    """Mail that a reader must refuse, and the reason that it counts."""
    good = Author(AGENT, "example").seal_one(MAIL_SUBJECT, Mail("Hello"))
    body = msgspec.json.decode(good)[1]
    uncertified = f"{DEVICE.chain} {certificate(KEYS['stranger'], 'agent', 'coder', KEYS['agent'].public)}"
    by_the_hub = HUB.certify("agent", "coder", KEYS["agent"].public)
    from_bob = subjects.mail(BOB, "reviewer", BOB)
    cases = {
        "altered text": ("forged", good.replace(b"Hello", b"Jello")),
        "signed by another key": ("forged", signed(encode(body), KEYS["stranger"])),
        "names another sender": ("forged", signed(encode(body | {"sender": "bob/coder"}))),
        "certified by a stranger": ("forged", signed(encode(body | {"chain": uncertified}))),
        "an agent that no device certified": ("forged", signed(encode(body | {"chain": by_the_hub}))),
        "signed by a device": ("forged", Author(DEVICE, "example").seal_one(MAIL_SUBJECT, Mail("Hello"))),
        "from an unknown squad": ("forged", signed(encode(body | {"squad": "a" * 16}))),
        "for another squad": ("misaddressed", signed(encode(body | {"to_squad": "a" * 16}))),
        "for another subject": ("misaddressed", signed(encode(body | {"to": subjects.mail(BOB, "other", ALICE)}))),
        "under another member's id": ("misaddressed", signed(encode(body | {"to": from_bob}))),
        "a later version": ("unknown_version", signed(encode(body | {"v": frames.VERSION + 1}))),
        "an unknown field": ("malformed", signed(encode(body | {"urgent": True}))),
        "cut short": ("malformed", good[:-9]),
    }
    return [
        {"why": why, "code": code, "subject": from_bob if "id" in why.split() else MAIL_SUBJECT, "wire": wire.decode()}
        for why, (code, wire) in cases.items()
    ]
