"""The squadbus SDK. Names load on first use, because vendor hooks import this package once per tool call."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from squadbus.base.errors import Refused, SquadbusError, Unreachable
    from squadbus.control.governance_actions import Job
    from squadbus.sdk.agent import Agent, connect
    from squadbus.sdk.claims import Claim
    from squadbus.sdk.joining import join
    from squadbus.sdk.mail import Message
    from squadbus.sdk.work import Offered

__all__ = ["Agent", "Claim", "Job", "Message", "Offered", "Refused", "SquadbusError", "Unreachable", "connect", "join"]

_MODULES = {
    "Agent": "sdk.agent",
    "Claim": "sdk.claims",
    "Job": "control.governance_actions",
    "Message": "sdk.mail",
    "Offered": "sdk.work",
    "Refused": "base.errors",
    "SquadbusError": "base.errors",
    "Unreachable": "base.errors",
    "connect": "sdk.agent",
    "join": "sdk.joining",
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
