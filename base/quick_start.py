"""A quicker start for squadbus's own processes. The SDK leaves its host program's imports alone."""

import sys
from importlib import import_module
from types import ModuleType


def import_without(module: str, *optional: str) -> None:
    """Imports it as if these, which it can do without, were not installed."""
    hidden = set(optional) - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module(module)
    finally:
        for name in hidden:
            del sys.modules[name]


def import_nats_core() -> None:
    """Without its WebSocket and JetStream clients, which we do not use. They take five times as long as the rest."""
    if "nats" not in sys.modules:
        sys.modules["nats.js"] = ModuleType("nats.js")
        try:
            import_without("nats", "aiohttp", "importlib.metadata")
        finally:
            del sys.modules["nats.js"]
