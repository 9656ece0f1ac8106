"""`squadbus notify`."""

import asyncio
import time
from typing import Any

import click

from squadbus.base.daemons import notifier
from squadbus.base.errors import Refused
from squadbus.cli.acting import require_person
from squadbus.cli.common import TEXT, local
from squadbus.cli.output import Output
from squadbus.identity.home import Home
from squadbus.supervisor.store import Store as SupervisorStore
from squadbus.views.addresses import page_url
from squadbus.views.notify.delivery import deliver, parse_target
from squadbus.views.notify.targets import Store, Target

_WEBHOOK = "webhook"
_START_SECONDS = 60


@click.group()
def notify() -> None:
    """Choose where this device tells you that you are needed: Slack, ntfy, Telegram, mail, the desktop and more."""


@notify.command()
@click.argument("url", type=TEXT)
@click.option(
    "--with-text", is_flag=True, help="Also send commands, titles and mail text, which that service can read."
)
@local
def add(out: Output, url: str, with_text: bool) -> None:
    """Send notifications to an Apprise URL, such as ntfys://TOPIC. `-` reads the URL from standard input."""
    home, target = _own_home(), parse_target(url, with_text=with_text)
    _save(home, [*(other for other in Store(home.path).targets() if other.id != target.id), target])
    out.result(_describe(home, target), f"{target.service} is now told what needs you. Try it: squadbus notify test")
    if page_url(home) is None:
        out.remark("For links that you can answer from a phone, also run `squadbus web`.")


@notify.command("list")
@local
def list_targets(out: Output) -> None:
    """List where notifications go, and whether the last one arrived."""
    home = _own_home()
    rows = [_describe(home, target) for target in Store(home.path).targets()]
    if webhook := SupervisorStore(home.path).settings().webhook:
        url = "/".join(webhook.split("/")[:3]).rpartition("@")[2]  # The rest may be a secret.
        rows.append({"id": _WEBHOOK, "service": "The supervisor's webhook", "url": url, "with_text": True, "state": ""})

    def cells(row: dict[str, Any]) -> tuple[str, ...]:
        return row["id"], row["service"], row["url"], "text too" if row["with_text"] else "names only", row["state"]

    out.table(rows, ("id", "service", "url", "sends", "state"), cells, "Nowhere yet. Run `squadbus notify add URL`.")


@notify.command()
@local
async def test(out: Output) -> None:
    """Send a test notification to each URL, and start the notifier if it is not running."""
    home = _own_home()
    if not (targets := Store(home.path).targets()):
        raise Refused("no_target", "There is nowhere to send it. Run `squadbus notify add URL`.")
    _start(home)
    title, body = (
        f"{home.device.squad_name}: a test",
        f"This is where you are told what needs you.\n{page_url(home) or ''}",
    )
    failures = await asyncio.gather(*(deliver(target, title, body.strip()) for target in targets))
    for target, failure in zip(targets, failures, strict=True):
        out.result({"id": target.id, "failure": failure}, f"{target.shown_url}: {failure or 'sent'}")
    if any(failures):
        raise Refused("not_delivered", "Not every notification was taken. Check the URL and the network.")


@notify.command()
@click.argument("url", required=False)
@click.option("--all", "everything", is_flag=True, help="Every URL, and the supervisor's webhook.")
@local
def remove(out: Output, url: str | None, everything: bool) -> None:
    """Stop sending to a URL. Give it as you added it, or give its id from `notify list`."""
    if bool(url) == everything:
        raise click.UsageError("Give one URL, or --all.")
    home = _own_home()
    targets, supervisor = Store(home.path).targets(), SupervisorStore(home.path)
    removed = [target.id for target in targets if everything or url in (target.url, target.shown_url, target.id)]
    if (settings := supervisor.settings()).webhook and (everything or url in (settings.webhook, _WEBHOOK)):
        supervisor.change_settings(webhook=None)
        removed.append(_WEBHOOK)
    if not (removed or everything):
        raise Refused("unknown_target", "Nothing is sent there. `squadbus notify list` shows the ids.")
    _save(home, [target for target in targets if target.id not in removed])
    out.result({"removed": removed}, f"Removed {len(removed)}.")


def _own_home() -> Home:
    """The URLs hold secrets, and say where the squad's affairs are sent."""
    home = Home()
    require_person("choose where notifications go", home)
    home.profile  # noqa: B018  (refuses if there is no squad)
    return home


def _describe(home: Home, target: Target) -> dict[str, Any]:
    failure = Store(home.path).told(target).failure
    state = failure or "ok" if notifier(home.path).find() else "not running: run `squadbus notify test`"
    return {
        "id": target.id,
        "service": target.service,
        "url": target.shown_url,
        "with_text": target.with_text,
        "state": state,
    }


def _save(home: Home, targets: list[Target]) -> None:
    notifier(home.path).stop()
    Store(home.path).save_targets(targets)
    if targets:
        _start(home)


def _start(home: Home) -> None:
    daemon, deadline = notifier(home.path), time.monotonic() + _START_SECONDS
    daemon.start()
    while daemon.find() is None:
        if time.monotonic() > deadline:
            raise Refused("start_failed", f"The notifier did not start. See {daemon.log}.")
        time.sleep(0.05)
