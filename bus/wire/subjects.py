"""Where frames go.

A subject's last token is the id of the member that sent it. The server lets a member publish only under its own id,
and readers compare that with the signature, so nobody can replay another member's frames.

A frame for a linked squad is signed for `link.SQUAD.SUBJECT`. That squad's hub puts it on SUBJECT with `@OURS` as the
last token. Squads are named there by their fingerprints, and a linked squad's member has the id `ID@SQUAD`.
"""

from squadbus.identity.names import HUB

PERSON = "_"  # stands in for the agent where the mailbox is a person's
ANY = "*"

CHANNELS = "CHANNELS"
COMMANDS = "COMMANDS"
DIRECTORY = "DIRECTORY"
FILES = "FILES"
LEDGER = "LEDGER"
LINKS = "LINKS"
LINK_CURSORS = "LINK_CURSORS"
NOTES = "NOTES"

LEDGER_RECORD = f"ledger.{HUB}"
SQUAD_ENTRY = f"directory.squad.{HUB}"


def inbox_stream(member_id: str) -> str:
    return f"INBOX_{member_id}"


def stream_of(subject: str) -> str:
    """The stream that keeps a member's mail, record of reading, post or note."""
    kind, first, *rest = subject.split(".")
    if kind in ("mail", "seen"):
        return inbox_stream(first if kind == "mail" else rest[-1])
    return {"channel": CHANNELS, "note": NOTES, "link": LINKS}[kind]


def mail(member_id: str, agent: str | None, sender_id: str) -> str:
    if "@" in member_id:
        member_id, _, squad = member_id.partition("@")
        return across(squad, mail(member_id, agent, sender_id))
    return f"mail.{member_id}.{agent or PERSON}.{sender_id}"


def seen(member_id: str, agent: str | None, kind: str) -> str:
    return f"seen.{agent or PERSON}.{kind}.{member_id}"


def channel(name: str, sender_id: str) -> str:
    return f"channel.{name}.{sender_id}"


def note(kind: str, sender_id: str) -> str:
    return f"note.{kind}.{sender_id}"


def chunk(token: str, index: int | str, sender_id: str) -> str:
    return f"file.{token}.{index}.{sender_id}"


def call(service: str, role: str, sender_id: str) -> str:
    """People and agents queue apart, so that a runaway agent cannot delay its own person's pause."""
    return f"call.{service}.{role}.{sender_id}"


def reply(member_id: str, session: str, sender: str = HUB) -> str:
    if "@" in member_id:
        member_id, _, squad = member_id.partition("@")
        return across(squad, reply(member_id, session))
    return f"reply.{member_id}.{session}.{sender}"


def across(squad: str, subject: str) -> str:
    return f"link.{squad}.{subject}"


def destination(subject: str) -> str | None:
    """The squad that a subject leads to, if that is not this one."""
    return subject.split(".", 2)[1] if subject.startswith("link.") else None


def arrival(signed_for: str, source: str) -> str:
    """Where a frame from the squad `source` is put, given the subject that it was signed for."""
    subject = signed_for.split(".", 2)[-1] if signed_for.startswith("link.") else signed_for
    return f"{subject.rpartition('.')[0]}.@{source}"


def uplink(wire: str) -> str:
    """From the hub that dials to the hub that listens."""
    return f"uplink.{wire}"


def downlink(wire: str) -> str:
    return f"downlink.{wire}"


def link_cursor(link_id: str, lane: str) -> str:
    return f"cursor.{link_id}.{lane}"


def heartbeat(sender_id: str) -> str:
    return f"beat.{sender_id}"


def agent_entry(name: str) -> str:
    return f"directory.agent.{name}.{HUB}"


def live(subject: str) -> str:
    """Where the server repeats a message once it has stored it."""
    return f"live.{subject}"


def fetch(stream: str) -> str:
    return f"fetch.{stream}"


def fetch_from_leader(stream: str) -> str:
    return f"fetch.leader.{stream}"
