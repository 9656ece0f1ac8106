"""Where this device's page keeps its state. It is apart from the server, so that `web pair` starts quickly."""

from urllib.parse import urlsplit

from squadbus.base.daemons import Daemon
from squadbus.base.errors import Refused
from squadbus.identity.home import Home
from squadbus.views.addresses import settings_path
from squadbus.web.logins import Logins

DEFAULT_PORT = 7480


def background(home: Home) -> Daemon:
    return Daemon("squadbus.web.server", home.path, settings_path(home).parent)


def logins_of(home: Home) -> Logins:
    return Logins(settings_path(home).parent)


def origin_of(typed: str) -> str:
    """A URL as a browser names it in `Origin`."""
    refusal = Refused("bad_url", f"--url must be like https://squad.example.org, with no path. {typed[:200]!r} is not.")
    try:
        url = urlsplit(typed.strip().lower())
        is_plain = url.hostname and url.port != 0 and url.path in ("", "/") and url.netloc.isascii()
    except ValueError:
        raise refusal from None
    if url.scheme != "https" or not is_plain or url.query or url.fragment or "@" in url.netloc:
        raise refusal
    return f"https://{url.netloc.removesuffix(':443')}"
