"""`squadbus change list`, `verify` and `key`: what has been signed."""

from pathlib import Path
from typing import IO, Any

import click
import msgspec

from squadbus.base.errors import Refused
from squadbus.base.text import one_line
from squadbus.changes import attestation, records
from squadbus.changes.attestation import Attestation
from squadbus.changes.signing import describe
from squadbus.changes.working_copy import WorkingCopy
from squadbus.cli.change_options import hearing, row_of
from squadbus.cli.common import connected, local
from squadbus.cli.output import Output, clock
from squadbus.identity.home import Home
from squadbus.identity.roots import clean_root
from squadbus.sdk.agent import Agent

_FULL_ID_LENGTHS = (40, 64)


async def _matching(agent: Agent, typed: str | None, **filters: Any) -> list[Attestation]:
    if not typed:
        return await records.attestations(agent, **filters)
    here = WorkingCopy(Path.cwd())
    if len(commit := here.commit(typed.strip().removeprefix("^"))) not in _FULL_ID_LENGTHS:  # As `git blame` has it.
        raise Refused("unknown_commit", f"This folder has no commit {typed!r}. Fetch it, or give its full id.")
    found = await records.attestations(agent, commit=commit, **filters)
    if not found and (head := here.head_that_brought(commit)):
        return await records.attestations(agent, commit=head, **filters)
    return found


@click.command("list")
@click.option("--commit", help="Any commit of a change, or the one that merged it.")
@click.option("--agent", "signer", help="An agent, or a member with all its agents.")
@click.option("--model")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@connected
async def list_(agent: Agent, out: Output, commit: str | None, signer: str | None, **filters: Any) -> None:
    """List attestations. With --json, each line holds its envelope, for `verify`."""
    found = await _matching(agent, commit, signer=await agent.full_name(signer) if signer else None, **filters)
    hears = hearing(agent)

    def row(each: Attestation) -> dict[str, Any]:
        heard = each if hears(each.signer.member) else Attestation(records.withheld(each.statement), each.signer, {})
        return row_of(heard) | {"revoked": records.is_revoked(agent, each)}

    def cells(row: dict[str, Any]) -> tuple[object, ...]:
        origin, signer = row["origin"], row["signer"] + (" (revoked)" if row["revoked"] else "")
        model = origin.model and origin.model + (" (self-reported)" if origin.source == "self_reported" else "")
        when = clock(int(min(max(row["signed_at"], 0), 2**32) * 1000))
        what = row["repository"], row["change"], row["commit"][:12], row["check"] or row["role"], row["verdict"]
        return when, *what, signer, row["independence"], model

    headings = ("signed", "repository", "change", "commit", "role", "verdict", "signer", "level", "model")
    out.table(map(row, found), headings, cells, "No attestation matches.")


@click.command()
@click.argument("file", type=click.File("r", encoding="utf-8-sig"))
@click.option("--root", help="The squad's root public key. Default: that of this home's squad.")
@local
def verify(out: Output, file: IO[str], root: str | None) -> None:
    """Verify envelopes, or the output of `list --json`, with no hub."""
    try:
        values = msgspec.json.Decoder(dict[str, Any]).decode_lines(file.read())
    except (ValueError, RecursionError) as error:
        raise Refused("malformed", f"{file.name} is not JSON objects in UTF-8: {error}") from None
    if not values:
        raise Refused("malformed", f"{file.name} holds no attestation.")
    key = clean_root(root) if root else Home().profile.root
    for found in [attestation.verify(value.get("envelope", value), key) for value in values]:
        retired_at = found.signer.retired_at
        caveat = f" under a root key that was replaced ({clock(retired_at)})" if retired_at else ""
        out.result(row_of(found) | {"retired_at": retired_at}, one_line(describe(found)) + caveat)
    out.remark("Every signature holds. Roles and revocations cannot be checked offline.")


@click.command()
@click.argument("signer")
@click.option("--commit", help="The key that signed about this commit. Default: the one that signed last.")
@connected
async def key(agent: Agent, out: Output, signer: str, commit: str | None) -> None:
    """Print a signer's public key as PEM, for tools such as cosign."""
    address = await agent.full_name(signer)
    found = [
        each for each in await _matching(agent, commit, signer=address, limit=1000) if each.signer.address == address
    ]
    if not found:
        raise Refused(
            "nothing_signed", f"{address} has signed no such attestation. `squadbus change list` shows who has."
        )
    pem, revoked = attestation.public_key_pem(found[-1].signer), records.is_revoked(agent, found[-1])
    out.result({"signer": address, "pem": pem, "revoked": revoked}, pem.strip())
    if revoked:
        out.remark("This key has been revoked.")
