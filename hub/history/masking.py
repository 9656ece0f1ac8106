"""Masking a secret in a frame. Only free text changes, and keeps its length, so the ledger's state still adds up."""

from typing import Any

import msgspec
from msgspec import Raw

from squadbus.base.errors import Refused
from squadbus.bus.redaction import MASK, is_masked, unsigned

# Fields that people and agents fill with what they like. Everything beneath one is free text too.
_FREE_TEXT = frozenset(
    {"text", "title", "data", "result", "result_data", "reason", "message", "deed", "details"}
    | {"thread", "reply_to", "about", "cause", "ext", "on_behalf_of"}
)
_SHORTEST_STUB = 4
_encode = msgspec.json.encode


class _Record(msgspec.Struct):
    frames: list[Raw]


class _Item(msgspec.Struct):
    body: _Record


class _LedgerFrame(msgspec.Struct):
    items: tuple[_Item]


class Secret:
    def __init__(self, text: str) -> None:
        if not text.strip(MASK + " "):
            raise Refused("invalid", "That is a mask already.")
        self._text = text
        self._hint = _encode(text[:_SHORTEST_STUB])[1:-1]

    def may_be_in(self, wire: bytes) -> bool:
        return self._hint in wire or b"\\" in wire

    def is_in(self, wire: bytes) -> bool:
        return self._text.encode() in wire or _encode(self._text)[1:-1] in wire

    def mask(self, text: str) -> str:
        """Notices quote titles and results, and may cut one short in the middle of the secret: that stub goes too."""
        text = text.replace(self._text, MASK * len(self._text))
        *pieces, last = text.split("…")
        return "…".join([*map(self._mask_ending, pieces), last])

    def _mask_ending(self, piece: str) -> str:
        start = piece.find(self._text[:_SHORTEST_STUB], max(0, len(piece) - len(self._text)))
        while start >= 0:
            if self._text.startswith(piece[start:]):
                return piece[:start].ljust(len(piece), MASK)
            start = piece.find(self._text[:_SHORTEST_STUB], start + 1)
        return piece

    def mask_within(self, value: Any, free: bool = False) -> Any:
        if isinstance(value, dict):
            return {
                self.mask(key) if free else key: self.mask_within(
                    part, free or key in _FREE_TEXT or (key == "name" and "sha256" in value)
                )
                for key, part in value.items()
            }
        if isinstance(value, list):
            return [self.mask_within(part, free) for part in value]
        if free and isinstance(value, str | int) and (masked := self.mask(str(value))) != str(value):
            return masked
        return value


def mask_frame(wire: bytes, secret: Secret, is_record: bool = False) -> bytes | None:
    """None if the frame does not hold the secret. It must have verified."""
    body = msgspec.json.decode(wire)[1]
    if is_record:
        masked = _mask_record(wire, body, secret)
    elif (masked := secret.mask_within(body)) == body:
        masked = None
    result = None if masked is None else unsigned(_encode(masked), wire)
    if secret.is_in(result or wire):
        raise Refused(
            "not_free_text",
            "That text is also part of a name, an id or a setting, which history needs in order to add up. "
            "Give more of the secret, or redact its message by id.",
        )
    return result


def mask_item(wire: bytes, n: int) -> bytes | None:
    """Masks all that one message or note says. None if that has been done."""
    body = msgspec.json.decode(wire)[1]
    before = _encode(body)
    for item in body["items"]:
        if item["n"] == n:
            item["body"]["text"] = MASK * 8
            item["body"].pop("data", None)
            item.pop("attachments", None)  # with their keys, so the files can no longer be read
    return None if _encode(body) == before else unsigned(_encode(body), wire)


def _mask_record(wire: bytes, body: dict[str, Any], secret: Secret) -> dict[str, Any] | None:
    """The commands that it embeds keep their exact bytes, and their signatures, unless they hold the secret."""
    record = body["items"][0]["body"]
    embedded = msgspec.json.decode(wire, type=tuple[str, _LedgerFrame])[1].items[0].body.frames
    commands = [mask_frame(bytes(command), secret) for command in embedded]
    entries = secret.mask_within(record["entries"])
    if entries == record["entries"] and not any(commands):
        return None
    record["frames"] = [Raw(masked) if masked else command for masked, command in zip(commands, embedded, strict=True)]
    record["entries"] = entries
    for entry in entries:
        if "call" in entry and _was_masked(record["frames"][entry["call"][0]], entry["call"][1]):
            entry["receipt"]["digest"] = "redacted"  # with it, a guess at the secret could be checked
    return body


def _was_masked(command: Raw, index: int) -> bool:
    wire = bytes(command)
    return is_masked(wire) and (MASK * 4).encode() in _encode(msgspec.json.decode(wire)[1]["items"][index])
