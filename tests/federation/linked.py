"""Two linked squads, with a cable between their hubs that a test can pull."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest
from msgspec.structs import replace

from squadbus.base.errors import Refused
from squadbus.identity.addresses import split_address
from squadbus.identity.invites import LinkInvite
from tests.squad import eventually, unique


class Cable:
    """A TCP relay on loopback, to `target`. While it is cut, connections through it are closed."""

    def __init__(self, target):
        self._target, self._sockets, self._whole = split_address(target), set(), True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        _close(self._listener)

    def cut(self):
        self._whole = False
        for end in list(self._sockets):
            _close(end)

    def mend(self):
        self._whole = True

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    _close(near)
                    continue
                self._sockets |= {near, far}
                for source, sink in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._whole and (data := source.recv(1 << 16)) and self._whole:
                sink.sendall(data)
        _close(source)
        _close(sink)
        self._sockets.discard(source)


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()


async def link(inviter, accepter, cable=None):
    """Links two squads, through a cable to the inviter's hub if there is one, and waits until the link is up."""
    async with inviter.alice.connect(presence=False) as ours, accepter.alice.connect(presence=False) as theirs:
        invite = LinkInvite.parse((await ours.invite_squad(theirs.squad.name)).code)
        await theirs.accept_link(replace(invite, address=cable.address if cable else invite.address).code)
    await asyncio.gather(link_is("up", inviter, accepter), link_is("up", accepter, inviter))


async def link_is(state, squad, other):
    async with squad.alice.connect(presence=False) as operator:

        async def reached():
            return [one for one in await operator.links() if (one.squad, one.state) == (name_of(other), state)]

        return (await eventually(reached))[0]


async def share(squad, other, *names):
    """Returns once the other squad knows of it. The agents must have connected before."""
    async with squad.alice.connect(presence=False) as ours, other.alice.connect(presence=False) as theirs:
        for name in names:
            shared = await ours.share(name_of(other), name)
        await eventually(lambda: theirs.squad.links[name_of(squad)].theirs.shares == shared)


def name_of(squad):
    return squad.folder.settings.squad


@asynccontextmanager
async def shared_agents(acme, beta, **options):
    """A planner in acme and a coder in beta, each shared with the other. `.abroad` is its address over there."""
    async with (
        acme.alice.connect(unique("planner"), **options) as planner,
        beta.alice.connect(unique("coder"), **options) as coder,
    ):
        await share(acme, beta, planner.name)
        await share(beta, acme, coder.name)
        planner.abroad, coder.abroad = f"{planner.name}@acme", f"{coder.name}@beta"
        yield planner, coder


@contextmanager
def refused(code):
    with pytest.raises(Refused) as caught:
        yield
    assert caught.value.code == code, caught.value
