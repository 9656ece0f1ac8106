"""Replacing the root key and every key of the hub, while it is down.

The new files are made in a folder of their own, and then moved into place. A rotation that is cut short has either
changed nothing, or is finished by the next command.
"""

import shutil
from contextlib import suppress

from msgspec.structs import replace

from squadbus.base.errors import Refused, Unreachable
from squadbus.base.files import write_private
from squadbus.bus.nats.connection import Connection
from squadbus.bus.wire.frames import now_ms
from squadbus.hub.folder import HubFolder, Settings
from squadbus.hub.run.processes import hub_lock
from squadbus.hub.setup.listen_address import tls_pin_for
from squadbus.identity import roots
from squadbus.identity.certificates import certificate
from squadbus.identity.home import Home
from squadbus.identity.keyfiles import load_key, load_or_create_key, passphrase_for, save_key
from squadbus.identity.keys import SecretKey


async def rotate_hub_keys(home: Home, folder: HubFolder) -> HubFolder:
    with hub_lock(folder):
        if not finish_rotation(home):
            await _refuse_if_servers_answer(folder)
            _prepare(home, folder.settings, folder.rotating)
            finish_rotation(home)
    return HubFolder(home.hub)


def finish_rotation(home: Home) -> bool:
    """True if there was one to finish."""
    draft = HubFolder(home.hub).rotating
    if not draft.exists:
        shutil.rmtree(draft.path, ignore_errors=True)
        return False
    write_private(home.root_key, (draft.path / home.root_key.name).read_bytes())
    for file in (draft.signing_key, draft.nats_key, draft.settings_path):
        write_private(home.hub / file.name, file.read_bytes())
    draft.settings_path.unlink()
    shutil.rmtree(draft.path)
    return True


async def _refuse_if_servers_answer(folder: HubFolder) -> None:
    """They would go on acknowledging mail under the old keys, and readers would drop it."""
    with suppress(Unreachable):
        async with Connection(folder.endpoint()):
            raise Refused("hub_running", "The hub's servers still answer. Stop them, and its standbys, first.")


def _prepare(home: Home, settings: Settings, draft: HubFolder) -> None:
    no_key = Refused("no_root_key", f"Put the squad's present root key in {home.root_key}, and try again.")
    if not home.root_key.exists():
        raise no_key
    passphrase = passphrase_for(home.root_key)
    old, new = load_key(home.root_key, passphrase), SecretKey()
    if not settings.root.endswith(old.public):
        raise no_key
    root, handover = roots.hand_over(settings.root, old, new, now_ms())
    save_key(draft.path / home.root_key.name, new, passphrase)
    load_or_create_key(draft.nats_key)
    chain = certificate(new, "hub", settings.squad, load_or_create_key(draft.signing_key).public)
    settings = replace(settings, root=root, handovers=(*settings.handovers, handover), chain=chain)
    draft.save_settings(replace(settings, tls_pin=tls_pin_for(draft, settings)))  # last: now the draft is whole
