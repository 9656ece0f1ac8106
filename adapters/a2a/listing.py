"""Listing a caller's tasks in A2A's order, latest change first, which is not the order that the hub keeps."""

import asyncio
import heapq
from dataclasses import dataclass

from a2a.types import ListTasksRequest, ListTasksResponse
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import ListTasksCursor, decode_list_tasks_cursor, encode_list_tasks_cursor, validate_page_size

from squadbus.adapters.a2a.conversation import STATES, Conversation, history_length, task_of
from squadbus.adapters.a2a.tasks import Tasks
from squadbus.sdk.paging import ask_each

_MILLISECOND_NS = 1_000_000


@dataclass(slots=True)
class _Row:
    id: str
    state: str = ""
    changed_ns: int = 0
    context: str | None = None  # fetched only once somebody filters by it

    @property
    def order(self) -> tuple[int, str]:
        return self.changed_ns, self.id


class Listing:
    """Filled from the hub at the first request. Later ones fetch only what may have changed since."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._rows: dict[str, _Row] = {}
        self._settled: str | None = None  # this task and all before it have ended
        self._refreshing = asyncio.Lock()

    async def page(self, request: ListTasksRequest) -> ListTasksResponse:
        size = request.page_size if request.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
        validate_page_size(size)
        length, matches = history_length(request), await self._matches(request)
        page = heapq.nlargest(size + 1, _after(matches, request.page_token), key=lambda row: row.order)
        response = ListTasksResponse(page_size=size, total_size=len(matches))
        if len(page) > size:
            response.next_page_token = encode_list_tasks_cursor(ListTasksCursor(*page[size - 1].order))
        for handoff in await asyncio.gather(*(self._tasks.get(row.id) for row in page[:size])):
            task = task_of(handoff, length)
            if request.include_artifacts:
                task.artifacts.extend(await self._tasks.artifacts(handoff, room=0))
            response.tasks.append(task)
        return response

    async def _matches(self, request: ListTasksRequest) -> list[_Row]:
        async with self._refreshing:
            await self._refresh()
            if request.context_id:
                await self._fetch_contexts()
        since = request.status_timestamp_after.ToNanoseconds()
        return [
            row
            for row in self._rows.values()
            if row.changed_ns >= since
            and request.context_id in ("", row.context)
            and (not request.status or request.status == STATES[row.state])
        ]

    async def _refresh(self) -> None:
        token_agent, all_ended = self._tasks.token_agent, True
        async for handoff in token_agent.handoffs(batch=self._tasks.batch, after=self._settled):
            if handoff.offerer == token_agent.name:
                row = self._rows.setdefault(handoff.id, _Row(handoff.id))
                row.state, row.changed_ns = handoff.state, handoff.changed_at * _MILLISECOND_NS
                if all_ended := all_ended and not handoff.is_open:
                    self._settled = handoff.id

    async def _fetch_contexts(self) -> None:
        ids = [row.id for row in self._rows.values() if row.context is None]
        for id, context in zip(ids, await ask_each(self._context_of, ids), strict=True):
            self._rows[id].context = context

    async def _context_of(self, id: str) -> str:
        return Conversation.of(await self._tasks.get(id)).context


def _after(rows: list[_Row], page_token: str) -> list[_Row]:
    if not page_token:
        return rows
    if (cursor := decode_list_tasks_cursor(page_token)) is None:
        raise InvalidParamsError("That page token is not from this gateway.")
    return [row for row in rows if row.order < (cursor.timestamp_ns or 0, cursor.task_id)]
