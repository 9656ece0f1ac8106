"""`squadbus repair`."""

from collections.abc import Iterator

import click

from squadbus.cli.common import local
from squadbus.cli.hub import own_hub
from squadbus.cli.output import Output
from squadbus.hub.integrity import repair as repairing

_MOST_LISTED = 50


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what is lost.")
@local
async def repair(out: Output, dry_run: bool) -> None:
    """Say what this home's hub has lost to a damaged disk, and carry on without it, paused.

    Stop the hub first. A backup from after the lost data was stored would bring it back: see `squadbus restore`.
    """
    damage = await repairing.repair(own_hub(), dry_run)
    out.result(damage, "\n".join(_describe(damage)))
    if damage.repaired:
        out.remark("Next: `squadbus up`, `squadbus handoff list --state orphaned`, and then `squadbus resume`.")


def _describe(damage: repairing.Damage) -> Iterator[str]:
    if not damage.lost:
        yield "Nothing is lost, so nothing was changed."
        return
    yield from (f"Lost: {words}" for words in damage.lost)
    for mail in damage.mail[:_MOST_LISTED]:
        unread = f"unread by {', '.join(mail.unread_by)}" if mail.unread_by else "read already"
        yield f"  message {mail.id} from {mail.sender} to {mail.to}, {unread}"
    if len(damage.mail) > _MOST_LISTED:
        yield f"  and {len(damage.mail) - _MOST_LISTED:,} more messages, which --json lists"
    if damage.records_recovered:
        yield f"History's index still has the changes made by ledger records {_some(damage.records_recovered)}."
    if damage.records_unknown:
        yield (
            f"Nothing is known of ledger records {_some(damage.records_unknown)}. If one revoked a member, key or "
            "token, revoke it again."
        )
    if damage.rows_dropped:
        yield f"They made these, which are lost with them: {_some(damage.rows_dropped)}."
    if damage.records_recovered or damage.records_unknown:
        yield "Their receipts are gone: a command of theirs that is sent again is decided again."
    if damage.repaired:
        yield f"Repaired. The squad is paused. Claims orphaned: {damage.orphaned}."
    else:
        yield "Nothing was changed."


def _some(values: list[int] | list[str]) -> str:
    more = f" and {len(values) - _MOST_LISTED:,} more" * (len(values) > _MOST_LISTED)
    return ", ".join(map(str, values[:_MOST_LISTED])) + more
