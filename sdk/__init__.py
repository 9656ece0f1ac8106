"""The squadbus SDK. Names load on first use, because vendor hooks import this package once per tool call."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from squadbus.agent import Agent, connect
    from squadbus.claims import Claim
    from squadbus.control.governance_actions import Job
    from squadbus.identity.errors import Refused, SquadbusError, Unreachable
    from squadbus.joining import join
    from squadbus.mail import Message
    from squadbus.work import Offered

__all__ = ["Agent", "Claim", "Job", "Message", "Offered", "Refused", "SquadbusError", "Unreachable", "connect", "join"]

_MODULES = {
    "Agent": "agent",
    "Claim": "claims",
    "Job": "control.governance_actions",
    "Message": "mail",
    "Offered": "work",
    "Refused": "identity.errors",
    "SquadbusError": "identity.errors",
    "Unreachable": "identity.errors",
    "connect": "agent",
    "join": "joining",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "blocking":
            return import_module("squadbus.blocking")
        if name not in _MODULES:
            raise AttributeError(f"module 'squadbus' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"squadbus.{_MODULES[name]}"), name)
        return value
