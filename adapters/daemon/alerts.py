"""What a vendor agent tells people about itself."""

from collections.abc import Iterable

from squadbus.base.errors import best_effort
from squadbus.bus.directory import Pause
from squadbus.bus.wire.mail import ALERT
from squadbus.identity.names import member_of
from squadbus.sdk.agent import Agent


async def at_prompt(agent: Agent, asks_to: str) -> None:
    text = f"{agent.name} waits at a permission prompt, which only its terminal can answer: {asks_to[:20_000]}"
    with best_effort():
        await agent.alert("at_prompt", text, about=agent.name)


async def past_prompt(agent: Agent) -> None:
    with best_effort():
        await agent.alert("cleared", f"{agent.name} no longer waits at its prompt.", about=agent.name)


async def no_longer_stopped(agent: Agent, why: str, pauses: Iterable[Pause]) -> None:
    """Its own person is told too, as the pauser may have no way to stop it."""
    text = f"{agent.name} is paused, but no longer stopped: {why}."
    data = {"schema": ALERT, "kind": "moved_while_paused", "about": f"agent:{agent.name}"}
    for person in sorted({member_of(agent.name), *(member_of(pause.by) for pause in pauses)}):
        with best_effort():
            await agent.send(person, text, data=data)


async def last_words(agent: Agent, owned: Iterable[str], words: str) -> None:
    said = f"Its last words: {words}" if words else "It said nothing last."
    for handoff in owned:
        await agent.alert("last_words", f"{agent.name} has ended while it owned {handoff}. {said}", about=handoff)
