"""The rules. Importing a module files its handlers in `turn.command`, `turn.outside_input` and `turn.question`."""

from squadbus.control.rules import claims, links, members, offers, pauses, status, upkeep

__all__ = ["claims", "links", "members", "offers", "pauses", "status", "upkeep"]
