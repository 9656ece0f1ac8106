"""Every filter is a term in the full-text index, so any mix of filters is one intersection of sorted lists."""

from functools import lru_cache
from typing import Any

from squadbus.base.errors import Refused
from squadbus.bus.wire.history import Record, Search
from squadbus.identity.names import member_of

PUBLIC = "public"
LISTED = "listed"  # everything but notices, which repeat the ledger

# The first letter of a term says what it filters by. The value follows in hex, so that it stays one word.
ID, KIND, PARTY, SENDER, TO, CHANNEL, THREAD, ANSWERS, ABOUT, READER, EVENT = tuple("ikpstchabre")


def term(filter: str, value: str) -> str:
    return filter + value.encode().hex()


@lru_cache(maxsize=16_384)
def shared_terms(kinds: tuple[str, ...], sender: str, parties: tuple[str, ...], readers: tuple[str, ...]) -> str:
    """The terms that the items of one frame have in common. Without `readers` (member ids), anyone may read them."""
    terms = {term(SENDER, sender), *(term(KIND, kind) for kind in kinds)}
    terms.update([term(READER, reader) for reader in readers] or [PUBLIC])
    for party in (sender, *parties):
        terms.update(
            [term(CHANNEL, party[1:])] if party[:1] == "#" else [term(PARTY, party), term(PARTY, member_of(party))]
        )
    return " ".join(terms if kinds == ("notice",) else [LISTED, *terms])


def terms_of(record: Record, shared: str) -> str:
    terms = f"{shared} {ID}{record.id.encode().hex()}"
    if record.to:
        terms += f" {TO}{record.to.encode().hex()}"
    if record.event:
        terms += f" {term(EVENT, record.event)}"
    if record.thread:
        terms += f" {term(THREAD, record.thread)}"
    if record.reply_to:
        terms += f" {term(ANSWERS, record.reply_to)}"
    for key in record.about:
        terms += f" {term(ABOUT, key)}"
    return terms


def of_mail(mail: Record, readers: tuple[str, ...]) -> tuple[str, str]:
    """Its shared terms and its text. They are needed again to delete it."""
    text = mail.text if mail.data is None else words_in([mail.text, mail.data])
    return shared_terms((mail.kind,), mail.sender, (mail.to or "",), readers), text


def words_in(value: Any) -> str:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return " ".join([words_in(part) for part in value if part is not None])
    return str(value)


def match(reader: str | None, *conditions: str) -> str:
    """`reader` is a member's id, or None for a person who may read everything."""
    visible = [] if reader is None else [f"({PUBLIC} OR {term(READER, reader)})"]
    return f"terms: ({' AND '.join([*conditions, *visible])})"


def query(search: Search, reader: str | None) -> str:
    filters = {
        ID: search.id,
        KIND: search.kind and search.kind.lower(),
        PARTY: search.agent and search.agent.lower(),
        SENDER: search.sender and search.sender.lower(),
        TO: search.to and search.to.lower(),
        CHANNEL: search.channel and search.channel.lower().removeprefix("#"),
        ABOUT: search.about,
        EVENT: search.event and search.event.lower(),
    }
    conditions = [term(filter, value) for filter, value in filters.items() if value is not None]
    if search.thread:
        conditions.append(f"({term(THREAD, search.thread)} OR {term(ID, search.thread)})")
    if search.id is None and search.kind is None:
        conditions.append(LISTED)
    skipped = [term(KIND, kind.lower()) for kind in search.skip_kinds]
    if skipped := [*skipped, *(term(EVENT, event.lower()) for event in search.skip_events)]:
        conditions[0] = f"({conditions[0]} NOT ({' OR '.join(skipped)}))"
    words = f" AND text: ({_words(search.text)})" if search.text and not search.text.isspace() else ""
    return match(reader, *conditions) + words


def _words(text: str) -> str:
    """All the words, in any order. "Double quotes" make a phrase and a final * a prefix; the rest is only text."""
    parts = text.replace("\0", " ").split('"')
    phrases = [phrase for index, part in enumerate(parts) for phrase in ([part] if index % 2 else part.split())]
    quoted = [f'"{phrase}"' + "*" * phrase.endswith("*") for phrase in phrases if any(map(str.isalnum, phrase))]
    if not quoted:
        raise Refused("invalid", "Search finds words and numbers, and this text has neither.")
    return " AND ".join(quoted)
