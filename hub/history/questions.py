"""Questions that wait for the index to hold everything stored before they were asked."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cachetools import TTLCache

from squadbus.bus.rpc.server import Request

_PROGRESS_SECONDS = 3.0  # then the asker hears how far there is to go, before its patience ends
_REMEMBER_SECONDS = 30.0
_MOST_REMEMBERED = 100_000

Key = tuple[str, str, int]  # of one call, however often it is sent


def key_of(request: Request) -> Key:
    return request.signer.key_ids[-1], request.session, request.item.n


class _Asked(NamedTuple):
    request: Request
    first: float
    latest: float


class Questions:
    """One that is put off and asked again keeps its first time, or on a busy bus the index would never reach it."""

    def __init__(self) -> None:
        self._asked: dict[Key, _Asked] = {}
        self._put_off: TTLCache[tuple[str, str], _Asked] = TTLCache(_MOST_REMEMBERED, _REMEMBER_SECONDS)

    def __bool__(self) -> bool:
        return bool(self._asked)

    def add(self, request: Request, now: float) -> None:
        if known := self._asked.get(key_of(request)):
            known.request.item = request.item
            return
        earlier = self._put_off.pop(_request_id(request), None)
        is_again = earlier is not None and earlier.request.action == request.action
        self._asked[key_of(request)] = _Asked(request, earlier.first if earlier and is_again else now, now)

    def ready(self, can_answer: Callable[[Request, float], bool]) -> Iterator[Request]:
        """`can_answer` is given each question, and when it was first asked."""
        for key, asked in list(self._asked.items()):
            if can_answer(asked.request, asked.first):
                yield self._asked.pop(key).request

    def overdue(self, now: float) -> Iterator[Request]:
        """Tell these askers to ask again."""
        for key, asked in list(self._asked.items()):
            if now - asked.latest > _PROGRESS_SECONDS:
                self._put_off[_request_id(asked.request)] = self._asked.pop(key)
                yield asked.request


def _request_id(request: Request) -> tuple[str, str]:
    return request.signer.key_ids[-1], request.item.body.request
