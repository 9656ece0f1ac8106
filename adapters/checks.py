"""Proof that a vendor's hooks fire, for `squadbus doctor`."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from squadbus.adapters import hook
from squadbus.adapters.wiring import connections
from squadbus.adapters.wiring.program import has_moved
from squadbus.vendors.catalog import VENDORS, Vendor
from squadbus.vendors.hooks import HOOKS, Hooks
from squadbus.vendors.records import AgentRecord, last_fired, load_records

VERSION_SECONDS = 30


class Check(NamedTuple):
    name: str
    level: Literal["ok", "warning", "problem"]
    text: str


def vendor_checks(home: Path) -> list[Check]:
    vendors = [vendor for vendor in HOOKS.values() if _is_connected_to(vendor, home)]
    with ThreadPoolExecutor() as pool:  # Some CLIs take seconds to say their version.
        versions = list(filter(None, pool.map(_check_version, [VENDORS[vendor.name] for vendor in vendors])))
    agents = [_check_agent(record) for record in load_records(home) if record.hosting.host.find()]
    return [*(_check_wiring(vendor, home) for vendor in vendors), *versions, *agents]


def _is_connected_to(vendor: Hooks, home: Path) -> bool:
    return any(Path(place.home) == home for place in connections.load(vendor).places.values())


def _check_wiring(vendor: Hooks, home: Path) -> Check:
    connected, name = connections.load(vendor), vendor.name
    again = f"Run `squadbus connect {name}` again."
    if missing := connections.missing_entries(vendor):
        return Check(name, "problem", f"{missing[0].file} has lost part of the wiring. {again}")
    wired, wanted = [added.entry for added in connected.added], connections.wanted_entries(vendor)
    is_current = len(wired) == len(wanted) and all(entry in wanted for entry in wired)
    if not is_current and has_moved(str(vendor.connections_file)):
        return Check(name, "problem", f"The wiring is that of another squadbus installation. {again}")
    if not _hook_program_runs(vendor):
        return Check(name, "problem", f"The hook program does not run. {again}")
    fired = last_fired(home, name)
    if fired is None or fired < connected.wired_at:
        advice = " ".join([*vendor.trust_steps, "Send it a prompt in a connected folder."])
        return Check(name, "problem", f"It is wired, but {vendor.title} has not run a hook since. {advice}")
    if not is_current:
        lack = "so its prompts cannot be answered from afar"
        return Check(name, "warning", f"An earlier squadbus wired it, {lack}. {again}")
    return Check(name, "ok", f"{vendor.title} last ran its prompt hook {_age(fired)} ago.")


def _check_version(vendor: Vendor) -> Check | None:
    name, tested = f"{vendor.name} version", vendor.tested_version
    if tested is None:
        return Check(name, "warning", f"squadbus has not been tested with any version of {vendor.title}.")
    try:
        command = [vendor.program, "--version"]
        said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=VERSION_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = b""
    if (found := re.search(rb"\d+\.\d+\.\d+", said)) is None:
        return Check(name, "warning", f"`{vendor.program} --version` gave none. squadbus was tested with {tested}.")
    if found[0].decode() == tested:
        return None
    risk = "Its hooks or transcripts may differ, so try a pause before you rely on one."
    return Check(name, "warning", f"{vendor.title} {found[0].decode()} is untested; {tested} was tested. {risk}")


def _check_agent(record: AgentRecord) -> Check:
    if obstacle := connections.gate_obstacle(record):
        return Check(record.name, "problem", f"No pause can stop it: {obstacle}.")
    if record.hooked:
        return Check(record.name, "ok", f"Its hooks fire, last {_age(record.since)} ago.")
    advice = " ".join(HOOKS[record.vendor].trust_steps)
    return Check(
        record.name, "problem", f"It calls tools, but its hooks do not fire, so no pause can stop it. {advice}"
    )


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
