"""Sending one notification. Apprise runs in a process of its own: it would double the idle notifier's memory."""

import asyncio
import logging
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.programs import python_command
from squadbus.views.notify.targets import Target

_PATIENCE_SECONDS = 60


def parse_target(url: str, *, with_text: bool) -> Target:
    import apprise

    logging.getLogger("apprise").disabled = True  # Its complaint would print the URL's secret.
    if (service := apprise.Apprise.instantiate(url.strip())) is None:
        raise Refused(
            "bad_url",
            "Apprise cannot send to that URL. Examples are ntfys://TOPIC, tgram://BOT_TOKEN/CHAT_ID, "
            "mailtos://USER:PASSWORD@example.com, a Slack webhook's URL, and dbus:// or macosx:// for the desktop.",
        )
    shown: str = service.url(privacy=True)  # type: ignore[no-untyped-call]
    return Target(url.strip(), shown.partition("?")[0], str(service.service_name), with_text)


async def deliver(target: Target, title: str, body: str) -> str | None:
    """Why it failed, if it did."""
    sender = await asyncio.create_subprocess_exec(*python_command(__name__), stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            complaint, _ = await sender.communicate(msgspec.json.encode([target.url, title, body]))
    except TimeoutError:
        return f"{target.service} did not answer within {_PATIENCE_SECONDS} s."
    finally:
        with suppress(ProcessLookupError):
            sender.kill()
    return (complaint.decode().strip() or f"{target.service} did not take it.") if sender.returncode else None


def send(url: str, title: str, body: str) -> bool:
    import apprise

    return bool(apprise.Apprise(url).notify(body, title, body_format=apprise.NotifyFormat.TEXT))


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    sys.exit(not send(*msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, str, str])))
