"""Which name a session gets, and the memory that gives it the same one when it is resumed."""

import asyncio
import os
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from squadbus.adapters import hook
from squadbus.base.errors import best_effort
from squadbus.base.files import private_folder, try_lock
from squadbus.identity.home import Home
from squadbus.identity.keys import fingerprint
from squadbus.identity.names import name_from
from squadbus.sdk.agent import connect

ASK_SECONDS = 6
KEPT_SECONDS = 90 * 24 * 3600


class Names:
    def __init__(self, home: Path) -> None:
        self._folder = private_folder(home / hook.FOLDER / "sessions-1")
        for path in self._folder.iterdir():
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()

    def remember(self, vendor: str, session: str, name: str) -> None:
        if session:
            self._path(vendor, session).write_text(name)

    def recall(self, vendor: str, session: str) -> str | None:
        path = self._path(vendor, session)
        return path.read_text() if path.exists() else None

    def _path(self, vendor: str, session: str) -> Path:
        return self._folder / f"{vendor}-{fingerprint(session)}"


async def is_free(home: Home, name: str, *, ask_hub: bool) -> bool:
    """Whether no live agent has this name, on this device or on another of its member's."""
    if (lock := try_lock(home.path / "readers" / f"{name}.lock")) is None:
        return False
    os.close(lock)
    if ask_hub:
        with best_effort():
            async with asyncio.timeout(ASK_SECONDS), connect(name, home=home.path, presence=False) as agent:
                holder = await agent.glance(agent.name)
                return holder is None or holder.state in ("offline", "unknown")
    return True


def candidates(vendor: str, seed: str, wanted: str | None) -> Iterator[str]:
    """The wanted name, then names that no earlier session had, so that none inherits another's mail or work."""
    stem = name_from(wanted or "", vendor)
    if wanted:
        yield stem
    for attempt in count():
        yield f"{stem[:42]}-{fingerprint(f'{seed} {attempt}', 5)}"
