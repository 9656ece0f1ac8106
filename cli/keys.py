"""`squadbus keys`."""

import os

import click
from msgspec.structs import replace

from squadbus import rotation
from squadbus.agent import Agent
from squadbus.cli.common import connected, local
from squadbus.cli.from_models import action_command
from squadbus.cli.hosting import own_hub
from squadbus.cli.output import Output, clock
from squadbus.control.admission_actions import Device, ListDevices, RevokeDevice
from squadbus.hub import founding, runner
from squadbus.identity.errors import Refused
from squadbus.identity.files import read_json
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import PASSPHRASE_VARIABLE, KeyFile, ask_passphrase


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
    home = Home()
    member = home.device.member
    key, passphrase = home.keys / "person.key", None
    if read_json(key, KeyFile).salt is not None:
        os.environ[PASSPHRASE_VARIABLE] = passphrase = ask_passphrase(key)  # so that it is asked for once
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


@keys.command("rotate-tls")
@local
def rotate_tls(out: Output) -> None:
    """Give this hub a new TLS key, while it is down. Every other device must then follow it."""
    folder = own_hub()
    runner.refuse_if_running(folder)
    settings, generation = folder.settings, folder.settings.tls_generation + 1
    if settings.tls_pin is None:
        raise Refused("no_tls", "This hub listens on loopback only, and has no TLS key.")
    pin = folder.server_key("nats", generation).pin
    folder.save_settings(replace(settings, tls_generation=generation, tls_pin=pin, tls_files=None))
    founding.point_home_at_hub(Home(), folder)
    out.result({"tls_pin": pin}, "The hub has a new TLS key")
    first = "Run `squadbus hub configure` again and restart the servers. " if settings.redis else ""
    out.remark(f"{first}Run `squadbus up`, and give the others the code from `squadbus hub address`.")
