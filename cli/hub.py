"""`squadbus hub`: external servers, moving, and running as a service."""

from pathlib import Path

import click

from squadbus.base.errors import Refused
from squadbus.cli.acting import require_person
from squadbus.cli.common import TEXT, connect, local
from squadbus.cli.main import REFUSED
from squadbus.cli.output import Output
from squadbus.cli.up import new_passphrase
from squadbus.control.link_actions import FollowLink
from squadbus.hub.folder import HubFolder
from squadbus.hub.run import processes, user_service
from squadbus.hub.run.node import run_node
from squadbus.hub.setup import external, founding
from squadbus.identity.home import Home
from squadbus.identity.invites import HubLocation
from squadbus.identity.roots import squad_id
from squadbus.sdk import joining


@click.group()
def hub() -> None:
    """Run the hub as a service, in containers or on a cluster, or move it."""


def own_hub() -> HubFolder:
    require_person("manage the hub", home := Home())
    if not (folder := HubFolder(home.hub)).exists:
        raise Refused("no_hub", f"No hub lives in {home.path}. Run this where `squadbus up` was run.")
    return folder


@hub.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--node", "nodes", multiple=True, required=True, metavar="HOST:PORT", help="Each NATS node: 1, 3 or 5.")
@click.option("--redis", required=True, metavar="HOST:PORT", help="Where Redis will run.")
@click.option(
    "--route", "routes", multiple=True, metavar="HOST:PORT", help="Each node's cluster port (default: its next)."
)
@click.option("--advertise", metavar="HOST:PORT,...", help="Where members connect, if not to the nodes as named.")
@click.option("--standbys", type=click.IntRange(0, 8), default=0, help="How many standby controllers to prepare.")
@click.option("--squad", help="The squad's name, if this founds it.")
@click.option("--member", help="Your name in it, if this founds it.")
@click.option("--backed-up", is_flag=True, help="This hub has data, and you have a backup to restore to the servers.")
@local
def configure(
    out: Output,
    folder: Path,
    nodes: tuple[str, ...],
    redis: str,
    routes: tuple[str, ...],
    advertise: str | None,
    standbys: int,
    squad: str | None,
    member: str | None,
    backed_up: bool,
) -> None:
    """Write, in FOLDER, the configuration of servers that you run yourself. From then on `up` uses them."""
    require_person("manage the hub", home := Home())
    click.get_current_context().with_resource(founding.one_start_at_a_time(home))
    layout = external.Layout.of(nodes, redis, routes, advertise)
    ours = HubFolder(home.hub)
    runs_its_own = ours.exists and ours.settings.redis is None
    if runs_its_own:
        processes.refuse_if_running(ours)
    if runs_its_own and (ours.path / "jetstream").exists() and not backed_up:
        raise Refused(
            "hub_has_data",
            "New servers start empty. Run `squadbus backup FILE` while the hub is up, then this with --backed-up, "
            "start the servers, and run `squadbus restore FILE`.",
        )
    passphrase = None if ours.exists or home.has_joined else new_passphrase()
    ours = founding.prepare(home, squad, member, None, passphrase)
    written = external.configure(ours, folder, layout, standbys)
    founding.point_home_at_hub(home, ours)
    how = {
        "nats": "squadbus hub node",
        "redis": "redis-server redis.conf",
        "standby": "SQUADBUS_HOME=. squadbus up",
    }
    lines = [f"{path}: in it, run `{how[path.name.partition('-')[0]]}`" for path in written]
    out.result({"address": ours.settings.address, "folders": list(map(str, written))}, "\n".join(lines))
    out.remark("These folders hold secret keys. Copy each to its machine, start the servers, then `squadbus up` here.")


@hub.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@click.option("--check", is_flag=True, help="First check every stored frame, and do not start if one is damaged.")
@local
async def node(out: Output, folder: Path, check: bool) -> None:
    """Run nats-server from a FOLDER that `hub configure` wrote, and restart it after a failed write."""
    if await run_node(folder, check=check):
        raise SystemExit(REFUSED)


@hub.command()
@local
def address(out: Output) -> None:
    """Print a code that tells devices and linked squads where this hub now is, and its keys. It admits nobody."""
    folder = own_hub()
    settings = folder.settings
    code = folder.location().code
    out.remark(f"The hub is at {settings.address}. Elsewhere, run `squadbus hub follow CODE`.")
    out.result({"address": settings.address, "tls": settings.tls_pin is not None, "code": code}, code)


@hub.command()
@click.argument("code", type=TEXT)
@local
async def follow(out: Output, code: str, as_agent: str | None) -> None:
    """Use the address in CODE from now on: for this device's hub, or as an operator for a linked squad's."""
    location, home = HubLocation.parse(code), Home()
    require_person("point this device at a hub", home)
    has_new_keys = False
    if squad_id(location.root) == home.device.squad:
        name, has_new_keys = home.device.squad_name, location.root != home.profile.root
        await joining.follow(location, home)
    else:
        async with connect(as_agent) as agent:
            link = next((link for link in agent.squad.links.values() if location.is_from(link.root)), None)
            if link is None:
                raise Refused("wrong_hub", "That code is signed neither by this squad's hub nor by a linked squad's.")
            if link.root != location.root:
                raise Refused("wrong_hub", f"{link.name} has new keys. Renew the link with `squadbus link invite`.")
            await agent.do(FollowLink(name := link.name, location.address, location.tls_pin))
    out.result({"squad": name, "address": location.address}, f"The hub of {name} is at {location.address}")
    if has_new_keys:
        out.remark("It has new keys, and this device has new certificates. Restart the agents that run here.")


@hub.command()
@local
def install(out: Output) -> None:
    """Run this hub as a service of your own account, from now on and after a restart."""
    folder = own_hub()
    processes.refuse_if_running(folder)
    path, at_boot = user_service.install(folder)
    when = "at boot" if at_boot else "when you log in"
    out.result({"file": str(path), "at_boot": at_boot}, f"Installed {path}. The hub starts now, and {when}.")


@hub.command()
@local
def uninstall(out: Output) -> None:
    """Stop and remove that service. The hub's data is kept."""
    removed = user_service.remove(own_hub())
    out.result({"removed": removed}, "The service is removed." if removed else "No service was installed.")
