"""The squadbus SDK. Names load on first use, because vendor hooks import this package once per tool call."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from squadbus.base.errors import Refused, SquadbusError, TimedOut, Unreachable
    from squadbus.bus.directory import Member, Pause, Squad
    from squadbus.bus.wire.export import ExportPage
    from squadbus.bus.wire.frames import Attachment
    from squadbus.bus.wire.history import Delivery, Record, Redacted
    from squadbus.bus.wire.links import Linked, Listing
    from squadbus.bus.wire.mail import Notice
    from squadbus.control.audit.past import Past
    from squadbus.control.audit.verifier import Problem, Verdict
    from squadbus.control.governance_actions import BatchOffered, BatchReport, BatchRow, Dispatched, Job
    from squadbus.control.handoff_actions import Moved
    from squadbus.control.link_actions import LinkInfo
    from squadbus.control.rows import Approval, Evidence, Handoff, Policy, Reservation
    from squadbus.control.squad_actions import Brief, Health, RefusedCaller, Resumed, Status
    from squadbus.identity.certificates import Signer
    from squadbus.presence.model import Presence
    from squadbus.sdk.agent import Agent, connect
    from squadbus.sdk.causes import Chain, Step
    from squadbus.sdk.claims import Claim
    from squadbus.sdk.joining import join
    from squadbus.sdk.mail import Message, Sent
    from squadbus.sdk.people import Invitation, Paused
    from squadbus.sdk.reserving import ReservationHandle
    from squadbus.sdk.work import Offered

__all__ = [
    "Agent", "Approval", "Attachment", "BatchOffered", "BatchReport", "BatchRow", "Brief", "Chain", "Claim",
    "Delivery", "Dispatched", "Evidence", "ExportPage", "Handoff", "Health", "Invitation", "Job", "LinkInfo",
    "Linked", "Listing", "Member", "Message", "Moved", "Notice", "Offered", "Past", "Pause", "Paused", "Policy",
    "Presence", "Problem", "Record", "Redacted", "Refused", "RefusedCaller", "Reservation", "ReservationHandle",
    "Resumed", "Sent", "Signer", "Squad", "SquadbusError", "Status", "Step", "TimedOut", "Unreachable", "Verdict",
    "connect", "join",
]  # fmt: skip

_HOMES = {
    "base.errors": "Refused SquadbusError TimedOut Unreachable",
    "bus.directory": "Member Pause Squad",
    "bus.wire.export": "ExportPage",
    "bus.wire.frames": "Attachment",
    "bus.wire.history": "Delivery Record Redacted",
    "bus.wire.links": "Linked Listing",
    "bus.wire.mail": "Notice",
    "control.audit.past": "Past",
    "control.audit.verifier": "Problem Verdict",
    "control.governance_actions": "BatchOffered BatchReport BatchRow Dispatched Job",
    "control.handoff_actions": "Moved",
    "control.link_actions": "LinkInfo",
    "control.rows": "Approval Evidence Handoff Policy Reservation",
    "control.squad_actions": "Brief Health RefusedCaller Resumed Status",
    "identity.certificates": "Signer",
    "presence.model": "Presence",
    "sdk.agent": "Agent connect",
    "sdk.causes": "Chain Step",
    "sdk.claims": "Claim",
    "sdk.joining": "join",
    "sdk.mail": "Message Sent",
    "sdk.people": "Invitation Paused",
    "sdk.reserving": "ReservationHandle",
    "sdk.work": "Offered",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "blocking":
            return import_module("squadbus.blocking")
        for module, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"squadbus.{module}"), name))
        raise AttributeError(f"module 'squadbus' has no attribute {name!r}")
