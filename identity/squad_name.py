"""Which squad another hub speaks for."""

from collections.abc import Sequence

from squadbus.base.errors import Refused
from squadbus.identity.certificates import verify_hub
from squadbus.identity.roots import succeeds


def name_of_squad(root: str, handovers: Sequence[bytes], chain: str) -> str:
    """By its hub's certificate. Its id is its first root key, so each later one needs the word of the one before."""
    hub = verify_hub(chain, root)
    if not succeeds(root, root.partition(".")[0], handovers):
        raise Refused("forged", "That hub's keys do not follow from its squad's first root key.")
    return hub.squad_name
