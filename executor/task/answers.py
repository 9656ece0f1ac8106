"""The only things that a planner, a worker and a critic may say."""

from typing import Annotated, Any, Literal

import msgspec

Role = Literal["planner", "worker", "critic"]
Text = Annotated[str, msgspec.Meta(min_length=1)]
LONGEST_ANSWER = 16_000


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Plan(Strict, frozen=True):
    schema: Literal["plan/1"]
    worker: Text
    instructions: Text


class ToolRequest(Strict, frozen=True):
    name: Text
    version: int
    arguments: dict[str, Any]


class Work(Strict, frozen=True):
    schema: Literal["work/1"]
    answer: Text
    tools: tuple[ToolRequest, ...] = ()


class Verdict(Strict, frozen=True):
    schema: Literal["verdict/1"]
    accept: bool
    reason: Text


SCHEMAS: dict[Role, type[Plan | Work | Verdict]] = {"planner": Plan, "worker": Work, "critic": Verdict}


class Invalid(Strict, frozen=True):
    why: str


def validate(role: Role, text: str) -> Plan | Work | Verdict | Invalid:
    if len(text) > LONGEST_ANSWER:
        return Invalid(f"The answer is longer than {LONGEST_ANSWER} characters")
    try:
        answer: Plan | Work | Verdict = msgspec.json.decode(text, type=SCHEMAS[role])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        return Invalid(str(error)[:300])
    return answer
