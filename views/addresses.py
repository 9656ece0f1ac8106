"""Each item's address on the web page. A notification links to the page's URL followed by one of these."""

from urllib.parse import quote


def approval(id: str) -> str:
    return _path("approvals", id)


def handoff(id: str) -> str:
    return _path("handoffs", id)


def batch(name: str) -> str:
    return _path("batches", name)


def agent(name: str) -> str:
    """Of an agent or a member."""
    return _path("agents", name)


def mail(id: str) -> str:
    return _path("mail", id)


def record(id: str) -> str:
    return _path("records", id)


def _path(kind: str, key: str) -> str:
    return f"/{kind}/{quote(key, safe='/@')}"
