"""A squad's public key: its first root key, then each later one with the time at which it took over.

It is written `KEY`, or after a rotation `KEY.TIME.KEY`. The squad's id comes from the first key, so it never changes.
"""

import re
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from squadbus.base.errors import Refused
from squadbus.identity.keys import SecretKey, fingerprint, from_text, is_signed

MAX_ROTATIONS = 30
_DOMAIN = b"squadbus succession 1\n"
_PATTERN = rf"\A[A-Za-z0-9_-]{{43}}(\.[0-9]{{1,16}}\.[A-Za-z0-9_-]{{43}}){{0,{MAX_ROTATIONS}}}\Z"

Root = Annotated[str, Meta(pattern=_PATTERN)]


def clean_root(typed: str) -> str:
    if not re.match(_PATTERN, root := typed.strip()):
        raise Refused("invalid", "That is not a squad's public key. Copy all of `root` from a member's profile.json.")
    return root


def squad_id(root: str) -> str:
    return fingerprint(root.partition(".")[0])


def root_keys(root: str) -> dict[str, int | None]:
    """Each key, the first one first, with the time at which it was retired."""
    parts = root.split(".")
    return dict(zip(parts[::2], [*map(int, parts[1::2]), None], strict=True))


def extends(root: str, earlier: str) -> bool:
    """True if `root` is `earlier`, or what that became."""
    return f"{root}.".startswith(f"{earlier}.")


def hand_over(root: str, old: SecretKey, new: SecretKey, time: int) -> tuple[str, bytes]:
    """The squad's next public key, and the old key's word for it."""
    if root.count(".") == 2 * MAX_ROTATIONS:
        raise Refused("too_many_rotations", f"A squad's root key can be replaced {MAX_ROTATIONS} times.")
    successor = f"{root}.{time}.{new.public}"
    return successor, old.sign(_DOMAIN, successor.encode())


def succeeds(root: str, earlier: str, handovers: Sequence[bytes]) -> bool:
    """True if `root` extends `earlier`, and each of its keys has signed for the next."""
    parts = root.split(".")
    if not extends(root, earlier) or len(handovers) != len(parts) // 2:
        return False
    return all(
        is_signed(from_text(parts[2 * step]), _DOMAIN, ".".join(parts[: 2 * step + 3]).encode(), signature)
        for step, signature in enumerate(handovers)
    )
