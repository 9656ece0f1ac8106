"""What a visit needs from the squad, and how it puts a question to the adviser."""

from collections.abc import Sequence
from typing import Protocol

from squadbus.executor.browser.job import Filled, Sent
from squadbus.executor.browser.layout import Form

MOST_QUESTIONS = 60
MOST_OUTLINED = 100
LONGEST_TEXT = 3000


class Overseer(Protocol):
    async def may_continue(self) -> None:
        """Wait out a pause, and raise if the claim is lost."""

    async def choose(self, question: str, choices: tuple[str, ...], outline: dict[str, object]) -> str | None:
        """Have the adviser judge. None means that no choice fits."""

    async def keep_screenshot(self, name: str, png: bytes) -> None: ...

    async def authorise(self, values: list[Filled], request: Sent) -> None:
        """Use up an approval to send exactly this request, or raise `Blocked`."""


class Adviser:
    """Whatever it answers, only one of the choices that it was given comes back."""

    def __init__(self, overseer: Overseer, log: list[str], *, is_present: bool) -> None:
        self._overseer, self._log = overseer, log
        self._questions_left = MOST_QUESTIONS if is_present else 0

    async def ask(self, question: str, choices: Sequence[str], form: Form) -> str | None:
        if not choices or not self._questions_left:
            return None
        self._questions_left -= 1
        choice = await self._overseer.choose(question, tuple(choices), _outline(form))
        choice = choice if choice in choices else None
        self._log.append(f"asked: {question} Chosen: {choice!r}")
        return choice


def _outline(form: Form) -> dict[str, object]:
    fields = [
        {
            "label": one.full_label,
            "under": one.section,
            "kind": one.kind,
            "required": one.required,
            "empty": one.is_empty,
        }
        for one in form.fields[:MOST_OUTLINED]
    ]
    buttons = [button.label[:100] for button in form.buttons[:MOST_OUTLINED]]
    return {"fields": fields, "buttons": buttons, "text": form.page.text[:LONGEST_TEXT].strip()}
