"""What the bus refuses. Each limit is set well above what agents send."""

from typing import Any

import msgspec

from squadbus.base.errors import Refused

MAX_ITEM_BYTES = 512 * 1024
MAX_FRAME_BYTES = 1024 * 1024
MAX_FRAME_ITEMS = 1024
MAX_NESTING = 64
MAX_CHANNELS = 100
MAX_INTEGER = 2**53 - 1  # what every JSON reader can hold

_HEADROOM = 400
_skim = msgspec.json.Decoder(msgspec.Raw).decode


def check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [node for node in level if isinstance(node, dict | list | tuple)]
        if not level:
            return
        # By identity, so that data which refers to itself is refused before it multiplies.
        containers = {id(node): node for node in level}.values()
        level = [child for node in containers for child in (node.values() if isinstance(node, dict) else node)]
    raise Refused("too_deep", f"Data may be nested at most {MAX_NESTING} levels deep. Flatten it.")


def check_embeddable(json: bytes) -> None:
    """Ledger records and exports hold frames whole, unparsed parts too, and must be readable at their greater depth."""
    json.decode()
    if json.count(b"[") + json.count(b"{") > _HEADROOM:
        _skim(b"[" * _HEADROOM + json + b"]" * _HEADROOM)


def too_large(size: int) -> Refused:
    return Refused(
        "too_large",
        f"This is {size:,} bytes, and the limit is {MAX_ITEM_BYTES:,}. Shorten it, or send it as an attachment.",
    )


def disk_full() -> Refused:
    return Refused(
        "disk_full", "The hub's disk is full, so nothing was stored. An operator must free space there; then try again."
    )
