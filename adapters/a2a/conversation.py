"""An A2A task as a handoff. All that the gateway knows of a task is in the handoff, so the gateway stores nothing.

The handoff's text is the whole conversation, for its worker to read. Its data says where each message lies in that
text, and holds the messages' data parts.
"""

from typing import Any, Literal

import msgspec
from a2a.types import Message, Role, Task, TaskState, TaskStatus
from a2a.utils.task import HistoryLengthConfig, validate_history_length

from squadbus.adapters.a2a.parts import Content, plain_parts
from squadbus.base.text import one_line, shorten
from squadbus.control.rows import Handoff

_JOINT = "\n\n"  # what a retry puts before the text that it adds
_ASKED, _ANSWERED = "The task stopped with: ", f"{_JOINT}The caller answers: "
_TITLE_CHARACTERS = 80

STATES: dict[str, TaskState] = {
    "waiting": TaskState.TASK_STATE_SUBMITTED,
    "offered": TaskState.TASK_STATE_SUBMITTED,
    "claimed": TaskState.TASK_STATE_WORKING,
    "unproven": TaskState.TASK_STATE_WORKING,
    "done": TaskState.TASK_STATE_COMPLETED,
    "blocked": TaskState.TASK_STATE_INPUT_REQUIRED,
    "orphaned": TaskState.TASK_STATE_INPUT_REQUIRED,  # only the caller can say whether to try again
    "cancelled": TaskState.TASK_STATE_CANCELED,
}


class Said(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    span: tuple[int, int]
    role: Literal["user", "agent"] = "user"
    data: list[Any] = []
    metadata: dict[str, Any] = {}


class Conversation(msgspec.Struct, frozen=True):
    a2a: Literal[1]
    context: str
    messages: list[Said]

    @classmethod
    def begin(cls, context: str, message_id: str, content: Content) -> "Conversation":
        return cls(1, context, [Said(message_id, (0, len(content.text)), "user", content.data, content.metadata)])

    @classmethod
    def of(cls, handoff: Handoff) -> "Conversation":
        try:
            return msgspec.convert(handoff.data, cls)
        except msgspec.ValidationError:  # an operator's retry has replaced the data
            return cls(1, handoff.id, [])

    def answered(self, handoff: Handoff, message_id: str, content: Content) -> tuple[str, "Conversation"]:
        """The text to add to a stopped handoff, and the conversation with the question and this answer."""
        asked = len(handoff.text) + len(_JOINT) + len(_ASKED)
        answered = asked + len(handoff.result) + len(_ANSWERED)
        question = Said(_status_id(handoff), (asked, asked + len(handoff.result)), "agent")
        answer = Said(message_id, (answered, answered + len(content.text)), "user", content.data, content.metadata)
        text = f"{_ASKED}{handoff.result}{_ANSWERED}{content.text}"
        return text, Conversation(1, self.context, [*self.messages, question, answer])


def title_of(text: str) -> str:
    return shorten(one_line(text.strip()[:1000].partition("\n")[0].strip()), _TITLE_CHARACTERS) or "A2A task"


def history_length(request: HistoryLengthConfig) -> int | None:
    validate_history_length(request)
    return request.history_length if request.HasField("history_length") else None


def task_of(handoff: Handoff, length: int | None = None) -> Task:
    """With the last `length` messages of its history, and without its artifacts."""
    conversation = Conversation.of(handoff)
    task = Task(id=handoff.id, context_id=conversation.context, status=TaskStatus(state=STATES[handoff.state]))
    task.status.timestamp.FromMilliseconds(handoff.changed_at)
    if remark := _remark(handoff):
        task.status.message.CopyFrom(_message(task, _status_id(handoff), "agent", remark))
    skipped = 0 if length is None else max(0, len(conversation.messages) - length)
    for said in conversation.messages[skipped:]:
        task.history.append(_message(task, said.id, said.role, handoff.text[slice(*said.span)], *said.data))
    return task


def _remark(handoff: Handoff) -> str:
    if handoff.state == "orphaned":
        return "Its worker was lost, perhaps with the work half done. Send a message to try again, or cancel it."
    return handoff.result if handoff.state in ("blocked", "cancelled") else ""


def _status_id(handoff: Handoff) -> str:
    return f"{handoff.id}-{handoff.state}-{handoff.fence}"


def _message(task: Task, id: str, role: str, text: str, *data: Any) -> Message:
    speaker = Role.ROLE_USER if role == "user" else Role.ROLE_AGENT
    return Message(
        message_id=id, task_id=task.id, context_id=task.context_id, role=speaker, parts=plain_parts(text, *data)
    )
