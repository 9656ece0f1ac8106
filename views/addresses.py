"""Each item's address on the web page. A notification links to the page's URL followed by one of these."""

from pathlib import Path
from typing import Literal
from urllib.parse import quote

import msgspec

from squadbus.base.files import read_json
from squadbus.identity.home import Home


class PageSettings(msgspec.Struct, frozen=True):
    """How `squadbus web` last served the page on this device."""

    version: Literal[1]
    url: str  # as a browser reaches it
    listen: str
    tls_cert: str | None = None
    tls_key: str | None = None


def settings_path(home: Home) -> Path:
    return home.path / "web" / "settings.json"


def detached_mark(home: Home) -> Path:
    """It exists from `squadbus web --detach` until `squadbus web stop`."""
    return home.path / "web" / "detached"


def page_url(home: Home) -> str | None:
    """None until `squadbus web` has run on this device."""
    return read_json(path, PageSettings).url if (path := settings_path(home)).exists() else None


def approval(id: str) -> str:
    return _path("approvals", id)


def handoff(id: str) -> str:
    return _path("handoffs", id)


def batch(name: str) -> str:
    return _path("batches", name)


def agent(name: str) -> str:
    """Of an agent or a member."""
    return _path("agents", name)


def member(name: str) -> str:
    """Of its limits and what it has spent."""
    return _path("members", name)


def mail(id: str) -> str:
    return _path("mail", id)


def record(id: str) -> str:
    return _path("records", id)


def _path(kind: str, key: str) -> str:
    return f"/{kind}/{quote(key, safe='/@')}"
