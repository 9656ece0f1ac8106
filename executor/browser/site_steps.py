"""The requests that this device's person has allowed as steps of a site's forms."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from squadbus.base.files import locked, read_json, write_json
from squadbus.executor.browser.job import SiteStep

FILE = "site-steps.json"


class _Stored(msgspec.Struct):
    version: Literal[1] = 1
    steps: list[SiteStep] = []


def load_steps(home: Path) -> list[SiteStep]:
    return read_json(home / FILE, _Stored).steps if (home / FILE).exists() else []


@contextmanager
def editing_steps(home: Path) -> Iterator[set[SiteStep]]:
    with locked(home / "site-steps.lock"):
        yield (steps := set(load_steps(home)))
        write_json(home / FILE, _Stored(steps=sorted(steps, key=msgspec.structs.astuple)))
