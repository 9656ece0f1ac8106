"""The agent that a token stands for.

The hub lets an agent read all that its member may. A token's holder is not that member, so here it is confined to its
own mail and work. An action that is not listed is refused.
"""

from typing import Any, cast

from msgspec.structs import replace

from squadbus.adapters.gateway.tokens import Token
from squadbus.base.errors import Refused
from squadbus.bus.outbox import PATIENCE_SECONDS
from squadbus.bus.rpc.calls import Action, Result
from squadbus.bus.wire.history import Page, Search, Track
from squadbus.control import governance_actions as governed
from squadbus.control import handoff_actions as work
from squadbus.control.rows import Handoff
from squadbus.control.squad_actions import GetOwned, GetStatus, Register
from squadbus.identity.home import Home
from squadbus.identity.names import channel_name
from squadbus.presence.model import Presence, Who
from squadbus.sdk.agent import Agent

# The hub itself confines these to the caller's own work.
_OWN = (
    *(Register, GetOwned, work.Renew, work.Complete, work.Block, work.Release, work.Transfer, work.Retry, work.Cancel),
    *(governed.Check, governed.Dispatch, governed.RequestApproval, governed.UseApproval),
    *(work.Offer, work.Claim, work.Amend, work.AskForWork, work.StillOffered, work.CountClaimable, governed.OfferBatch),
    *(work.Adopt, work.Progress, governed.WithdrawApproval),
)
_NARROWED_HERE = (work.Show, work.ListHandoffs, Search, Track, GetStatus, Who, governed.ShowApproval)


def _require_allowed(action: Action[Any]) -> None:
    if type(action) not in (*_OWN, *_NARROWED_HERE):
        raise Refused("not_for_guests", "That cannot be done through a gateway. Ask a member of the squad.")


class TokenAgent(Agent):
    def __init__(self, home: Home, token: Token) -> None:
        super().__init__(
            home,
            token.name,
            capabilities=token.capabilities,
            presence=True,
            patience=PATIENCE_SECONDS,
            on_behalf_of=f"{token.protocol}:{token.name}",
        )
        self.token = token
        # It runs elsewhere, so a pause stops only what it does through the gateway.
        self.heartbeat.gate_is_ours = False
        self.heartbeat.describe(vendor=f"{token.protocol} gateway", wakeable=False)

    async def do(self, action: Action[Result], *, wait: float = 0, **options: Any) -> Result:
        return cast(Result, await self._confined(action, wait=wait, **options))

    async def join_channel(self, channel: str) -> None:
        await super().join_channel(self._allowed_channel(channel))

    def require_running(self, batch: str | None = None) -> None:
        for pause in self.squad.pauses_on(self.name, batch):
            raise Refused("paused", f"{pause.by} paused {pause.scope}. Wait until a person resumes it.")

    async def _open(self) -> None:
        await super()._open()
        self.caller.check = _require_allowed  # Offers and claims do not pass through `do`.
        for channel in await self.channels():  # an earlier token of this name may have allowed more
            if channel not in self.token.channels:
                await self.leave_channel(channel)

    async def _confined(self, action: Action[Any], **options: Any) -> object:
        ask = super().do
        match action:
            case work.Show():
                handoff = await ask(action, **options)
                if not (self._names_me(handoff) or await self.count_claimable(id=handoff.id)):
                    raise Refused("unknown_handoff", f"There is no handoff {action.id} of yours.")
                return handoff
            case work.ListHandoffs():
                return await self._list(action)
            case Search():
                return await self._search(action)
            case Track():
                return [found for found in await ask(action) if (await self._search(Search(id=found.id))).records]
            case GetStatus():
                return replace(await ask(action), counts={})
            case governed.ListReservations():  # It may make none: a reservation shuts the whole squad out.
                return []
            case governed.ShowApproval():
                approval = await ask(action, **options)
                if approval.asker != self.name and approval.kind != "sender":
                    raise Refused("unknown_approval", f"There is no approval {action.id} of yours.")
                return approval
            case work.Cancel():  # The hub would also let it cancel what its member may.
                if (await self.handoff(action.id)).offerer != self.name:
                    raise Refused("not_for_guests", "You can cancel only what you offered.")
            case Who():
                roster = await ask(action)
                return [Presence(one.name, one.state, one.capabilities, wakeable=one.wakeable) for one in roster]
        return await ask(action, **options)

    def _names_me(self, handoff: Handoff) -> bool:
        workers = handoff.to, handoff.owner, handoff.last_owner, handoff.transfer_to
        return self.name in (handoff.offerer, handoff.checker, *workers)

    async def _list(self, action: work.ListHandoffs) -> list[Handoff]:
        """A short page means the end, so the page is filled up."""
        mine: list[Handoff] = []
        while len(mine) < action.limit:
            page = await super().do(action)
            mine += filter(self._names_me, page)
            if len(page) < action.limit:
                break
            action = replace(action, after=page[-1].id)
        return mine[: action.limit]

    async def _search(self, search: Search) -> Page:
        """The latest records. No tool reads forwards from a position."""
        if search.channel is not None:
            return await super().do(replace(search, channel=self._allowed_channel(search.channel)))
        other = search.agent and (await self.session.directory.find(search.agent, self.session.me.member)).address
        other = None if other == self.name else other
        ask, search = super().do, replace(search, agent=None)
        sent = await ask(replace(search, sender=self.name, to=other))
        received = await ask(replace(search, sender=other, to=self.name))
        # A page that was cut short says nothing of the time before it.
        start = max((page.records[0].position for page in (sent, received) if page.more and page.records), default=0)
        mine = {one.position: one for one in sent.records + received.records if one.position >= start}
        records = [mine[position] for position in sorted(mine)[-search.limit :]]
        return replace(sent, records=records, more=sent.more or received.more or len(records) < len(mine))

    def _allowed_channel(self, typed: str) -> str:
        channel = f"#{channel_name(typed)}"
        if channel not in self.token.channels:
            raise Refused("not_for_guests", f"Your token does not let you read {channel}. Ask the gateway's operator.")
        return channel


async def require_unused(person: Agent, name: str, advice: str = "Choose another name.") -> None:
    """An outsider under a name that is in use would get the mail that is meant for its bearer."""
    if name in person.squad.members or await person.session.directory.holders(name):
        raise Refused("name_taken", f"Somebody in the squad is called {name} already. {advice}")
