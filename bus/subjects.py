"""Where frames go.

A subject's last token is the id of the member that sent it. The server lets a member publish only under its own id,
and readers compare that with the signature, so nobody can replay another member's frames.
"""

from squadbus.identity.names import HUB

PERSON = "_"  # stands in for the agent where the mailbox is a person's
ANY = "*"

CHANNELS = "CHANNELS"
COMMANDS = "COMMANDS"
DIRECTORY = "DIRECTORY"
LEDGER = "LEDGER"
NOTES = "NOTES"

LEDGER_RECORD = f"ledger.{HUB}"
SQUAD_ENTRY = f"directory.squad.{HUB}"


def inbox_stream(member_id: str) -> str:
    return f"INBOX_{member_id}"


def mail(member_id: str, agent: str | None, sender_id: str) -> str:
    return f"mail.{member_id}.{agent or PERSON}.{sender_id}"


def seen(member_id: str, agent: str | None, kind: str) -> str:
    return f"seen.{agent or PERSON}.{kind}.{member_id}"


def channel(name: str, sender_id: str) -> str:
    return f"channel.{name}.{sender_id}"


def note(kind: str, sender_id: str) -> str:
    return f"note.{kind}.{sender_id}"


def call(service: str, role: str, sender_id: str) -> str:
    """People and agents queue apart, so that a runaway agent cannot delay its own person's pause."""
    return f"call.{service}.{role}.{sender_id}"


def reply(member_id: str, session: str) -> str:
    return f"reply.{member_id}.{session}.{HUB}"


def heartbeat(sender_id: str) -> str:
    return f"beat.{sender_id}"


def agent_entry(name: str) -> str:
    return f"directory.agent.{name}.{HUB}"


def live(subject: str) -> str:
    """Where the server repeats a message once it has stored it."""
    return f"live.{subject}"


def fetch(stream: str) -> str:
    return f"fetch.{stream}"
