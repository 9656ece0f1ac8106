"""The reviewer: it reads a change in a session of its own, may change nothing, and signs its verdict."""

from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.base.text import shorten
from squadbus.changes.attestation import Attestation
from squadbus.changes.signing import sign_verdict
from squadbus.work import prompts, words
from squadbus.work.context import Context
from squadbus.work.conversation import Conversation
from squadbus.work.participant import Participant
from squadbus.work.permissions import Rules
from squadbus.work.task import Reviewed

NO_REVIEWER = "no_reviewer"
TURNS = 3
SUMMARY_CHARACTERS = 1000


class Reviewer:
    def __init__(self, context: Context, who: Participant) -> None:
        self.who, self._context = who, context
        self._tasks: list[str] = []

    async def review(self, task: str, folder: Path, commit: str, prompt: str) -> tuple[Reviewed, Attestation]:
        conversation = Conversation(self._context, self.who, task, Rules(folder, may_edit=False), may_ask=False)
        self._tasks.append(task)
        try:
            verdict = await self.who.through_pauses(lambda: self._verdict(conversation, prompt), conversation.close)
        finally:
            self._tasks.remove(task)
            self._show()
            await conversation.close()
        summary, name = shorten(verdict.words, SUMMARY_CHARACTERS), self._context.queue.name
        return verdict, await sign_verdict(self.who.agent, name, commit, verdict.approved, summary, conversation.model)

    async def _verdict(self, conversation: Conversation, prompt: str) -> Reviewed:
        self._show()
        said, text = "", prompt
        for _ in range(TURNS):
            ending, last = await conversation.prompt(text)
            if ending in ("out_of_quota", "logged_out"):
                raise Refused(NO_REVIEWER, f"The reviewer, {self.who.kind.vendor}, cannot be used: {last}")
            if ending == "failed":
                text = prompt
                continue
            said, text = (
                f"{said}\n\n{last}".strip(),
                f"Go on by reading alone. If anything must change first, the verdict is changes. {prompts.VERDICT}",
            )
            if (is_approved := words.is_approval(last)) is not None:
                return Reviewed(is_approved, words.without_verdict(said))
        raise Refused("no_verdict", f"The reviewer gave no verdict. Its last words: {last}")

    def _show(self) -> None:
        self.who.task = self._tasks[0] if self._tasks else None
        more = f" this and {len(self._tasks) - 1} more" if len(self._tasks) > 1 else ""
        self.who.show(f"reviewing{more}" if self._tasks else "idle", "working" if self._tasks else "idle")
