"""A2A's operations. The SDK's routes parse and answer for each binding, and call these."""

import asyncio
import re
from collections.abc import AsyncGenerator, Container, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, NamedTuple, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.server.routes import ServerCallContextBuilder
from a2a.utils import errors
from starlette.requests import Request

from squadbus.adapters.a2a.cards import Target
from squadbus.adapters.a2a.conversation import history_length, task_of
from squadbus.adapters.a2a.listing import Listing
from squadbus.adapters.a2a.tasks import Started, Tasks
from squadbus.adapters.gateway.auth import CALLER
from squadbus.base.errors import Refused, Unreachable
from squadbus.control.lifecycle import OUTCOMES
from squadbus.control.rows import Handoff

ENDING = "squadbus.ending"  # where in a request's scope its `Ending` is
_HANG_UP_CHECK_SECONDS = 2
_CALLERS_FAULT = frozenset({"invalid", "too_large", "too_deep", "message_id_reused"})
_TRACEPARENT = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Ending:
    """Whether a stream's next event is its last."""

    is_next = False


class CallerState(NamedTuple):
    """What the gateway keeps for one caller at one endpoint."""

    tasks: Tasks
    listing: Listing


class Contexts(ServerCallContextBuilder):
    def __init__(self, target: Target) -> None:
        self._target = target

    def build(self, request: Request) -> ServerCallContext:
        caller = request.scope[CALLER][self._target]
        return ServerCallContext(state={"headers": request.headers, "request": request, "caller": caller})


class Handler(RequestHandler):
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        tasks, length = _caller(context).tasks, history_length(params.configuration)
        with _as_a2a_errors():
            started = await _send(tasks, params, context)
            if params.configuration.return_immediately:
                return await _whole(tasks, await tasks.get(started.id), length)
            return await _whole(tasks, await _outcome(started, context.state["request"]), length)

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        tasks, length = _caller(context).tasks, history_length(params.configuration)
        with _as_a2a_errors():
            handoff = await tasks.get((await _send(tasks, params, context)).id)
            async with aclosing(_events(context, handoff, length, until=OUTCOMES)) as events:
                async for event in events:
                    yield event

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        tasks = _caller(context).tasks
        with _as_a2a_errors():
            handoff = await tasks.get(params.id)
            if not handoff.is_open:
                raise errors.UnsupportedOperationError("This task has ended. Get it instead.")
            async with aclosing(_events(context, handoff, None, until=("done", "cancelled"))) as events:
                async for event in events:
                    yield event

    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        tasks = _caller(context).tasks
        with _as_a2a_errors():
            return await _whole(tasks, await tasks.get(params.id), history_length(params))

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with _as_a2a_errors():
            return await _caller(context).listing.page(params)

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        with _as_a2a_errors(wrong_state=errors.TaskNotCancelableError):
            return task_of(await _caller(context).tasks.cancel(params.id))

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card.")

    async def _refuse_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        """A push would have the gateway call an address of its caller's choosing."""
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _refuse_push


def _caller(context: ServerCallContext) -> CallerState:
    caller: CallerState = context.state["caller"]
    return caller


async def _send(tasks: Tasks, params: types.SendMessageRequest, context: ServerCallContext) -> Started:
    if not (params.message.message_id and params.message.role and params.message.parts):
        raise errors.InvalidParamsError("A message needs a messageId, a role and at least one part.")
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError
    trace = _TRACEPARENT.fullmatch(context.state["headers"].get("traceparent", ""))
    return await tasks.send(params.message, trace[0] if trace else None)


async def _outcome(started: Started, request: Request) -> Handoff:
    """A task may take days, so a caller that has hung up must not keep its place."""
    outcome = asyncio.ensure_future(started.outcome())
    try:
        while not outcome.done():
            await asyncio.wait([outcome], timeout=_HANG_UP_CHECK_SECONDS)
            if not outcome.done() and await request.is_disconnected():
                raise errors.InvalidRequestError("The caller hung up.")
        return outcome.result()
    finally:
        outcome.cancel()


async def _whole(tasks: Tasks, handoff: Handoff, length: int | None) -> types.Task:
    task = task_of(handoff, length)
    task.artifacts.extend(await tasks.artifacts(handoff))
    return task


async def _events(
    context: ServerCallContext, handoff: Handoff, length: int | None, until: Container[str]
) -> AsyncGenerator[Event]:
    tasks, request = _caller(context).tasks, context.state["request"]
    task = await _whole(tasks, handoff, length)
    yield task
    ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}

    def status_of(changed: Handoff) -> types.TaskStatusUpdateEvent:
        request.scope[ENDING].is_next = changed.state in until
        return types.TaskStatusUpdateEvent(status=task_of(changed, 0).status, **ids)

    # In 0.3 only a status event can say that the stream is over.
    if handoff.state in until and request.headers.get("a2a-version", "0.3").startswith("0."):
        yield status_of(handoff)
    async with aclosing(tasks.changes(handoff, until)) as changes:
        async for changed in changes:
            for artifact in await tasks.artifacts(changed):
                yield types.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
            yield status_of(changed)


@contextmanager
def _as_a2a_errors(wrong_state: type[errors.A2AError] = errors.UnsupportedOperationError) -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        message = "The squad's hub does not answer. Send the same request again: it will not be done twice."
        raise errors.InternalError(message, {"code": error.code}) from None
    except Refused as refusal:
        if refusal.code == "unknown_handoff":  # another caller's task must look like none at all
            raise errors.TaskNotFoundError from None
        other = wrong_state if refusal.code == "wrong_state" else errors.UnsupportedOperationError
        kind = errors.InvalidParamsError if refusal.code in _CALLERS_FAULT else other
        raise kind(str(refusal), {"code": refusal.code}) from None
