"""Who may reach what on the NATS server.

The streams live in the hub's account. Each member has an account of its own, without JetStream, that imports only its
own subjects. Permissions within one shared account would not do: the server sends answers to any reply subject that
a client names, the API that deletes streams among them.
"""

import hashlib
from collections.abc import Collection
from typing import Any, Literal

import msgspec

from squadbus.bus.wire import subjects
from squadbus.bus.wire.limits import MAX_FRAME_BYTES
from squadbus.bus.wire.subjects import ANY
from squadbus.identity.invites import LOBBY_SUBJECTS, lobby_claims
from squadbus.identity.keys import SecretKey, fingerprint, from_text
from squadbus.identity.logins import UNLIMITED, Login, nkey, sign_jwt, user_claims
from squadbus.identity.roots import squad_id

MAX_CONNECTIONS_PER_MEMBER = 20_000
_SYSTEM = "$SYS.>"
_EDITION = 2  # rises whenever an account's rights change here, so that a cluster takes the new ones
_LAST_EDITION = 1_000_000_000
# JetStream files its data under these accounts' public keys, so they must outlast the secret. Nobody has their secret
# halves: a signing key acts for each.
_LASTING = {name: hashlib.sha256(f"squadbus account {name}".encode()).digest() for name in ("hub", "system")}
_LIMITS = {**UNLIMITED, "imports": -1, "exports": -1, "wildcards": True, "conn": -1, "leaf": 0}
_JETSTREAM = {"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}


def member_stores_on(member_id: str) -> list[str]:
    """What a member loses while it may store no more."""
    return [
        subjects.mail(ANY, ANY, member_id),
        subjects.channel(ANY, member_id),
        subjects.note(ANY, member_id),
        subjects.chunk(ANY, ANY, member_id),
        subjects.across(ANY, subjects.mail(ANY, ANY, member_id)),
    ]


def member_sends_to(member_id: str) -> list[str]:
    streams = subjects.inbox_stream(member_id), subjects.CHANNELS, subjects.DIRECTORY, subjects.FILES
    return [
        subjects.seen(member_id, ANY, ANY),
        subjects.call(ANY, ANY, member_id),
        subjects.heartbeat(member_id),
        subjects.across(ANY, subjects.call("control", ANY, member_id)),
        *map(subjects.fetch, streams),
        *map(subjects.fetch_from_leader, streams),
    ]


def member_hears(member_id: str) -> list[str]:
    stored = subjects.mail(member_id, ANY, ANY), subjects.seen(member_id, ANY, ANY), "channel.>", "directory.>"
    return [*map(subjects.live, stored), subjects.reply(member_id, ANY, ANY)]


def account_and_edition(jwt: str) -> tuple[str, int]:
    """The account's public key. Its edition only ever rises."""
    claims = msgspec.json.decode(from_text(jwt.split(".")[1]))
    return claims["sub"], claims["iat"]


class Accounts:
    """Every NATS key is derived from one secret, so there is nothing to store per member."""

    def __init__(self, master: SecretKey) -> None:
        self._master = master
        self._operator = master.derive("operator")

    def public(self, account: str) -> str:
        return nkey("account", _LASTING.get(account) or self._key(account).public_bytes)

    def operator_jwt(self) -> str:
        public = nkey("operator", self._operator.public_bytes)
        return self._sign(public, "squadbus", {"type": "operator", "system_account": self.public("system")})

    def fixed_jwts(self) -> dict[str, str]:
        """The accounts that exist before any member does, by public key."""
        exports: list[dict[str, Any]] = [{"subject": subject, "type": "stream"} for subject in _BROADCASTS]
        exports += [{"subject": subject, "type": "service"} for subject in _SERVICES]
        exports.append({"subject": "fetch.>", "type": "service", **_MANY_ANSWERS})
        reads = {subjects.fetch(ANY): "DIRECT.GET", subjects.fetch_from_leader(ANY): "STREAM.MSG.GET"}
        mappings = {
            subject: [{"subject": f"$JS.API.{api}.{{{{wildcard(1)}}}}", "weight": 100}]
            for subject, api in reads.items()
        }
        return {
            self.public("system"): self._account("system"),
            self.public("hub"): self._account("hub", _JETSTREAM, exports=exports, mappings=mappings),
            self.public("lobby"): self.confined_jwt("lobby", LOBBY_SUBJECTS, [], {"payload": 8192, "conn": 100}),
        }

    def closed_jwt(self, account: str) -> str:
        return self._account(account, {"conn": 0}, _LAST_EDITION, revocations={"*": 2})

    def member_jwt(
        self, member_id: str, revoked_logins: Collection[str] = (), may_store: bool = True, changes: int = 0
    ) -> str:
        """`changes` must rise whenever `may_store` changes."""
        limits = {"payload": 2 * MAX_FRAME_BYTES, "conn": MAX_CONNECTIONS_PER_MEMBER}
        sends_to = member_sends_to(member_id) + member_stores_on(member_id) * may_store
        return self.confined_jwt(member_id, sends_to, member_hears(member_id), limits, revoked_logins, changes)

    def link_jwt(self, wire: str) -> str:
        """A linked hub can talk to ours, and that is all: it reaches no stream, and no member."""
        limits = {"payload": 2 * MAX_FRAME_BYTES, "conn": 8}
        return self.confined_jwt(wire, [subjects.uplink(wire)], [subjects.downlink(wire)], limits)

    def link_key(self, root: str) -> SecretKey:
        """With which this hub logs in to the hub of the squad with that public key."""
        return self._master.derive(f"link {squad_id(root)}")

    def confined_jwt(
        self,
        account: str,
        sends_to: list[str],
        hears: list[str],
        limits: dict[str, int],
        revoked: Collection[str] = (),
        changes: int = 0,
    ) -> str:
        imports = [
            {"account": self.public("hub"), "subject": subject, "type": kind}
            for kind, group in (("service", sends_to), ("stream", hears))
            for subject in group
        ]
        revocations = {nkey("user", from_text(login)): 2 for login in sorted(revoked)}
        # A login's own permissions are fixed when it is issued, so the account keeps older ones from the server's API.
        mappings = {_SYSTEM: [{"subject": "denied.>", "weight": 100}]}
        edition = _EDITION + len(revoked) + changes
        return self._account(account, limits, edition, imports=imports, revocations=revocations, mappings=mappings)

    def member_login(self, member_id: str, login: bytes) -> str:
        account = self._key(member_id)
        # What arrives on these subjects must come from the hub, not from the member's other devices.
        unsent = {"deny": ["live.>", "reply.>", _SYSTEM]}
        return sign_jwt(account, user_claims(account.public_bytes, login, pub=unsent, sub={"deny": [_SYSTEM]}))

    def service_login(self, account: Literal["hub", "system"]) -> Login:
        key, user = self._key(account), self._master.derive(f"user {account}")
        claims = user_claims(key.public_bytes, user.public_bytes, issuer_account=self.public(account))
        return Login(sign_jwt(key, claims), user)

    def lobby_pass(self, login: str, expires: int) -> tuple[bytes, bytes]:
        """The lobby's public key, and its signature over a login that ends at `expires` (in seconds)."""
        lobby = self._key("lobby")
        jwt = sign_jwt(lobby, lobby_claims(lobby.public_bytes, login, expires))
        return lobby.public_bytes, from_text(jwt.rpartition(".")[2])

    def _key(self, account: str) -> SecretKey:
        return self._master.derive(f"account {account}")

    def _account(self, account: str, limits: dict[str, int] | None = None, edition: int = _EDITION, **body: Any) -> str:
        if account in _LASTING:
            body["signing_keys"] = [nkey("account", self._key(account).public_bytes)]
        return self._sign(
            self.public(account), account, {"type": "account", "limits": _LIMITS | (limits or {}), **body}, edition
        )

    def _sign(self, subject: str, name: str, body: dict[str, Any], edition: int = 1) -> str:
        # No clock goes in, so the same rights give the same JWT, and the server has nothing to redo.
        # A cluster's nodes keep whichever was issued last, so the edition stands in for the time.
        issuer = nkey("operator", self._operator.public_bytes)
        claims = {"iat": edition, "iss": issuer, "sub": subject, "name": name, "nats": {**body, "version": 2}}
        return sign_jwt(self._operator, {"jti": fingerprint(msgspec.json.encode(claims).decode(), 52), **claims})


_BROADCASTS = "live.>", "reply.>", "downlink.>"
_MANY_ANSWERS = {"response_type": "Stream", "response_threshold": 30_000_000_000}  # a read can ask for a batch
_SERVICES = (
    "mail.>",
    "seen.>",
    "channel.>",
    "note.>",
    "call.>",
    "beat.>",
    "file.>",
    "link.>",
    "uplink.>",
    *LOBBY_SUBJECTS,
)
