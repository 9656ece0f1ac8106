"""`squadbus keys`."""

import os

import click
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.cli.acting import require_person
from squadbus.cli.common import connected, local
from squadbus.cli.from_models import action_command
from squadbus.cli.hub import own_hub
from squadbus.cli.output import Output, clock
from squadbus.control.admission_actions import Device, ListDevices, RevokeDevice
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import processes
from squadbus.hub.setup import founding, rekeying
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE, passphrase_for
from squadbus.sdk import rotation
from squadbus.sdk.agent import Agent


@click.group()
def keys() -> None:
    """List devices, and rotate or revoke their keys. Names, mail and history are kept."""


@keys.command("list")
@connected
async def list_devices(agent: Agent, out: Output) -> None:
    """List your devices; for an operator, everybody's."""
    this = rotation.id_of(agent.home)

    def cells(device: Device) -> tuple[str, ...]:
        note = f"revoked {clock(device.revoked_at)}" if device.revoked_at else "this device" * (device.id == this)
        return device.id, device.member, device.invited_by, note

    out.table(await agent.do(ListDevices()), ("device", "member", "invited by", "note"), cells)


@keys.command()
@local
async def rotate(out: Output) -> None:
    """Replace every key of this device and its agents, and revoke the old ones."""
    require_person("replace this device's keys", home := Home())
    member = home.device.member
    if passphrase := passphrase_for(home.keys / "person.key"):
        os.environ[PASSPHRASE_VARIABLE] = passphrase  # so that it is asked for once
    device = await rotation.rotate_keys(home.path, passphrase=passphrase)
    out.result({"id": device, "member": member}, f"This is now device {device} of {member}")
    out.remark("Restart the agents that run here: their old keys are revoked.")


@action_command(RevokeDevice, "id", name="revoke")
async def revoke(agent: Agent, out: Output, action: RevokeDevice, request_id: str | None) -> None:
    if action.id.strip().lower() == rotation.id_of(agent.home):
        raise Refused("own_device", "That is this device. Run `squadbus keys rotate`, or revoke it from another.")
    device = await agent.do(action, request_id=request_id)
    out.result(device, f"{device.member}'s device {device.id} is revoked")


keys.add_command(revoke)


@keys.command("rotate-hub")
@local
async def rotate_hub(out: Output) -> None:
    """Replace the root key and all of this hub's keys, while it is down. Every other device must then follow it."""
    home = Home()
    folder = await rekeying.rotate_hub_keys(home, own_hub())
    founding.point_home_at_hub(home, folder)
    out.result({"root": folder.settings.root}, "The squad has a new root key, and the hub new keys")
    _say_what_follows(out, folder)
    out.remark("Then renew each link, restart this machine's agents, and take a new backup.")


@keys.command("rotate-tls")
@local
def rotate_tls(out: Output) -> None:
    """Give this hub a new TLS key, while it is down. Every other device must then follow it."""
    folder = own_hub()
    processes.refuse_if_running(folder)
    settings, generation = folder.settings, folder.settings.tls_generation + 1
    if settings.tls_pin is None:
        raise Refused("no_tls", "This hub listens on loopback only, and has no TLS key.")
    pin = folder.server_key("nats", generation).pin
    folder.save_settings(replace(settings, tls_generation=generation, tls_pin=pin, tls_files=None))
    founding.point_home_at_hub(Home(), folder)
    out.result({"tls_pin": pin}, "The hub has a new TLS key")
    _say_what_follows(out, folder)


def _say_what_follows(out: Output, folder: HubFolder) -> None:
    first = "Run `squadbus hub configure` again and restart the servers. " if folder.settings.redis else ""
    out.remark(f"{first}Run `squadbus up`, and give the others the code from `squadbus hub address`.")
