"""Reads what a chat model really says. The machine gets only the clean answer, so old traces keep their results."""

import json
import re
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from squadbus.executor.task.answers import LONGEST_ANSWER, Role
from squadbus.executor.task.machine import INVALID, ROLES, Answered, Failure, Rejected, Run
from squadbus.executor.task.tools import Registry, complaint_of

_OBJECT_START = re.compile(r'\{\s*"')
_ACKNOWLEDGEMENT_CHARACTERS = 300

Text = Annotated[str, Field(min_length=1)]


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Plan(_Answer):
    kind: Literal["plan/1"] = Field(alias="schema")
    worker: Text
    instructions: Text


class _ToolRequest(_Answer):
    name: Text
    version: int
    arguments: dict[str, Any] = {}


class _Work(_Answer):
    kind: Literal["work/1"] = Field(alias="schema")
    answer: Text
    tools: Annotated[list[_ToolRequest], BeforeValidator(lambda tools: [] if tools is None else tools)] = []


class _Verdict(_Answer):
    kind: Literal["verdict/1"] = Field(alias="schema")
    accept: bool
    reason: Text


_MODELS: dict[Role, type[_Answer]] = {"planner": _Plan, "worker": _Work, "critic": _Verdict}


class Unusable(Exception):
    def __init__(self, why: str, failure: Failure | None = None) -> None:
        self.why, self.failure = why, failure


def is_acknowledgement(text: str) -> bool:
    """Such as "On it.", after which the answer may still come."""
    return len(text) < _ACKNOWLEDGEMENT_CHARACTERS and "{" not in text


def read_answer(run: Run, text: str, registry: Registry, member: str) -> Answered | Rejected:
    """`member` is the executor's own, whose agents a bare name means."""
    role = ROLES[run.stage]
    try:
        answer = _MODELS[role].model_validate(only_object(text))
        if isinstance(answer, _Plan):
            answer.worker = _worker_named(answer.worker, run.task.workers, member)
        elif isinstance(answer, _Work):
            _check_tools(answer.tools, registry)
        clean = msgspec.json.encode(answer.model_dump(by_alias=True)).decode()
        return Answered(clean, said=text)
    except Unusable as error:
        failure, why = error.failure or INVALID[role], error.why
    except (ValidationError, UnicodeError) as error:
        failure, why = INVALID[role], complaint_of(error)
    return Rejected(failure, why, said=text[:LONGEST_ANSWER])


def only_object(text: str) -> Any:
    if len(text) > LONGEST_ANSWER:
        raise Unusable(f"The answer is longer than {LONGEST_ANSWER} characters.")
    decoder, found, position = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats), [], 0
    while start := _OBJECT_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise Unusable(f"Its JSON is not valid: {error}") from None
        found.append(value)
    if len(found) != 1:
        raise Unusable(f"The answer has {len(found) or 'no'} JSON objects, and must have exactly one.")
    return found[0]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has one key twice")
    return fields


def _worker_named(typed: str, workers: tuple[str, ...], member: str) -> str:
    def address(name: str) -> str:
        return name.lower() if "/" in name else f"{member}/{name.lower()}"

    name = typed.strip().lower()
    meant = [worker for worker in workers if address(worker) == address(name)]
    meant = meant or [worker for worker in workers if worker.lower().rpartition("/")[2] == name]
    if len(meant) != 1:
        raise Unusable(f"{typed[:100]!r} is not one of the workers: {', '.join(workers)}.", "unknown_worker")
    return meant[0]


def _check_tools(requests: list[_ToolRequest], registry: Registry) -> None:
    if len(requests) > 1:
        raise Unusable(f"It asks for {len(requests)} tools, and may ask for one.", "several_tool_requests")
    for request in requests:
        if (tool := registry.tools.get((request.name, request.version))) is None:
            raise Unusable(f"There is no tool {request.name[:100]!r} version {request.version}.", "unknown_tool")
        try:
            tool.check(request.arguments)
        except ValueError as error:
            raise Unusable(f"The arguments of {tool.name}: {complaint_of(error)}", "invalid_tool_arguments") from None
