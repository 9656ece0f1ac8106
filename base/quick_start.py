"""A quicker start for squadbus's own processes. The SDK leaves its host program's imports alone."""

import sys
from importlib import import_module


def import_nats_without_websockets() -> None:
    """nats-py imports aiohttp whenever that is installed, which takes twice as long as all the rest of it."""
    if "aiohttp" not in sys.modules:
        sys.modules["aiohttp"] = None  # type: ignore[assignment]
        try:
            import_module("nats")
        finally:
            del sys.modules["aiohttp"]
