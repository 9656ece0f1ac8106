"""Proof that a vendor's hooks fire, for `squadbus doctor`."""

import json
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from squadbus.adapters import hook
from squadbus.adapters.wiring import connections
from squadbus.vendors.hooks import HOOKS, Hooks
from squadbus.vendors.records import AgentRecord, last_fired, load_records


class Check(NamedTuple):
    name: str
    ok: bool
    text: str


def vendor_checks(home: Path) -> list[Check]:
    checks = [check for vendor in HOOKS.values() if (check := _check_vendor(vendor, home))]
    return checks + [_check_agent(record) for record in load_records(home) if record.housing.host.find()]


def _check_vendor(vendor: Hooks, home: Path) -> Check | None:
    connected = connections.load(vendor)
    if not any(Path(place.home) == home for place in connected.places.values()):
        return None
    again = f"Run `squadbus connect {vendor.name}` again."
    if missing := connections.missing_entries(vendor):
        return Check(vendor.name, False, f"{missing[0].file} has lost part of the wiring. {again}")
    if [added.entry for added in connected.added if added.entry not in connections.wanted_entries(vendor)]:
        return Check(vendor.name, False, f"The wiring is that of another squadbus installation. {again}")
    if not _hook_program_runs(vendor):
        return Check(vendor.name, False, f"The hook program does not run. {again}")
    fired = last_fired(home, vendor.name)
    if fired is None or fired < connected.wired_at:
        advice = " ".join([*vendor.trust_steps, "Send it a prompt in a connected folder."])
        return Check(vendor.name, False, f"It is wired, but {vendor.title} has not run a hook since. {advice}")
    return Check(vendor.name, True, f"{vendor.title} last ran its prompt hook {_age(fired)} ago.")


def _check_agent(record: AgentRecord) -> Check:
    if record.hooked:
        return Check(record.name, True, f"Its hooks fire, last {_age(record.since)} ago.")
    advice = " ".join(HOOKS[record.vendor].trust_steps)
    return Check(record.name, False, f"It calls tools, but its hooks do not fire, so no pause can stop it. {advice}")


def _hook_program_runs(vendor: Hooks) -> bool:
    event = json.dumps({"hook_event_name": "Check", "cwd": str(Path.cwd())}).encode()
    seconds = hook.START_SECONDS + hook.ANSWER_SECONDS + 5
    return (
        subprocess.run(
            connections.commands_for(vendor).hook, input=event, capture_output=True, timeout=seconds
        ).returncode
        == 0
    )


def _age(then: float) -> str:
    minutes = (time.time() - then) / 60
    return f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.0f} h"
