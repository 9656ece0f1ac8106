"""The notifier: it follows its person's needs, and tells each target of each item once."""

import asyncio
import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL

from squadbus.base.errors import SquadbusError
from squadbus.base.interruption import Interrupted, unless
from squadbus.base.programs import python_command
from squadbus.base.tasks import Background
from squadbus.identity.home import HOME_VARIABLE, Home
from squadbus.sdk.agent import connect
from squadbus.views.addresses import detached_mark, page_url
from squadbus.views.needs import Need
from squadbus.views.needs_list import NeedsList
from squadbus.views.notify.delivery import deliver
from squadbus.views.notify.message import compose, hub_is_silent
from squadbus.views.notify.targets import Store, Target

AGENT = "notifier"  # It only reads, so it needs neither the person's key nor that key's passphrase.
BURST_SECONDS = 1.5
SILENCE_SECONDS = 300
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2, 300
_RECONNECT_SECONDS = 3
_REMEMBERED_SECONDS = 7 * 86_400  # after which an item that has left the list is forgotten

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, home: Home) -> None:
        self._home, self._store, self._squad = home, Store(home.path), home.device.squad_name
        self._changed = {target: asyncio.Event() for target in self._store.targets()}
        self._needs: Sequence[Need] = ()
        self._is_complete = False
        self._silence: asyncio.Task[None] | None = None
        self._background = Background()

    async def run(self) -> None:
        """Until the home is deleted."""
        for target in self._changed:
            self._background.start(self._keep_told(target))
        self._background.start(self._bring_page_back())
        complaint = None
        while self._changed and self._home.has_joined:
            try:
                await self._follow_needs()
            except (SquadbusError, OSError) as error:
                self._learn(self._needs, is_complete=False)
                if complaint != (complaint := str(error)):
                    log.warning("%s", complaint)
                await asyncio.sleep(_RECONNECT_SECONDS)

    async def _bring_page_back(self) -> None:
        """After the machine restarts, the links must still lead somewhere. If the page is up, this is refused."""
        if detached_mark(self._home).exists():
            command = python_command("squadbus", "web", "--detach")
            environment = os.environ | {HOME_VARIABLE: str(self._home.path)}
            await (await asyncio.create_subprocess_exec(*command, env=environment, stdout=DEVNULL)).wait()

    async def _follow_needs(self) -> None:
        """Returns when this device's keys have been replaced."""
        async with connect(AGENT, home=self._home.path, presence=False) as agent:
            listed = NeedsList(agent, of_person=True)

            async def follow() -> None:
                async for current in listed.changes():
                    self._learn(current, listed.is_complete)

            with suppress(Interrupted):
                await unless(follow(), agent.home.until_keys_change())

    def _learn(self, needs: Sequence[Need], is_complete: bool) -> None:
        self._needs, self._is_complete = needs, is_complete
        for changed in self._changed.values():
            changed.set()
        if is_complete and self._silence:
            self._silence.cancel()
            self._silence = None
        elif not (is_complete or self._silence):
            self._silence = self._background.start(self._report_silence())

    async def _report_silence(self) -> None:
        await asyncio.sleep(SILENCE_SECONDS)
        await asyncio.gather(*(deliver(target, *hub_is_silent(self._squad)) for target in self._changed))

    async def _keep_told(self, target: Target) -> None:
        """Each target has its own record, so one that is down delays no other, and makes none hear twice."""
        changed, told, retry = self._changed[target], self._store.told(target), _FIRST_RETRY_SECONDS

        def untold() -> list[Need]:
            return [need for need in self._needs if need.id not in told.needs]

        while True:
            while not untold():
                changed.clear()
                await changed.wait()
            await asyncio.sleep(BURST_SECONDS)
            if not (news := untold()):
                continue
            notification = compose(self._squad, news, page_url(self._home), with_text=target.with_text)
            told.failure = await deliver(target, *notification)
            if told.failure is None:
                told.needs = self._worth_remembering(told.needs) | {need.id: time.time() for need in news}
            try:
                self._store.save_told(target, told)
            except OSError as error:  # A full disk is when a person is needed most.
                log.warning("%s", error)
            if told.failure:
                await asyncio.sleep(retry)
            retry = min(2 * retry, _LONGEST_RETRY_SECONDS) if told.failure else _FIRST_RETRY_SECONDS

    def _worth_remembering(self, told: dict[str, float]) -> dict[str, float]:
        listed, recently = {need.id for need in self._needs}, time.time() - _REMEMBERED_SECONDS
        return {id: at for id, at in told.items() if id in listed or at > recently or not self._is_complete}
