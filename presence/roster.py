"""Who is here, from heartbeats. Pure: the time is an argument."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import asdict

from squadbus.bus.directory import Pause
from squadbus.presence.model import OFFLINE_AFTER_MS, Beat, Presence, PresenceState, Stop

_LISTENING_MS = 2000  # agents beat as soon as they see a new controller


@dataclass(slots=True)
class _Session:
    address: str
    number: int
    beat: Beat
    at: int


class Roster:
    def __init__(self, started: int, known: Iterable[str] = ()) -> None:
        """Those `known` before it started may be connected and not yet heard from."""
        self._started, self._known = started, set(known)
        self._live: dict[tuple[str, str], _Session] = {}
        self._of: dict[str, dict[tuple[str, str], _Session]] = {}  # an agent may have several processes
        self._last: dict[str, _Session] = {}

    def beat(self, member_id: str, session: str, address: str, number: int, beat: Beat, now: int) -> bool:
        """False for a replay."""
        key = member_id, session
        if (known := self._live.get(key)) and (number <= known.number or known.address != address):
            return False
        self._live[key] = self._of.setdefault(address, {})[key] = self._last[address] = _Session(
            address, number, beat, now
        )
        if beat.state == "offline":
            self.end(member_id, session)
        return True

    def end(self, member_id: str, session: str) -> str | None:
        """The address whose session it was."""
        if (ended := self._live.pop((member_id, session), None)) is None:
            return None
        del self._of[ended.address][member_id, session]
        if not self._of[ended.address]:
            del self._of[ended.address]
        return ended.address

    def is_connected(self, address: str) -> bool:
        return address in self._of

    def shift(self, by: int) -> None:
        """The clock has been set."""
        self._started += by
        for session in {id(one): one for one in (*self._live.values(), *self._last.values())}.values():
            session.at += by

    def expire(self, now: int) -> list[str]:
        """Ends the sessions that have gone silent, and returns every address that was live."""
        addresses = list(self._of)
        for key in [key for key, session in self._live.items() if now - session.at > OFFLINE_AFTER_MS]:
            self.end(*key)
        return addresses

    def describe(self, address: str, capabilities: tuple[str, ...], pauses: Iterable[Pause], now: int) -> Presence:
        sessions = list(self._of.get(address, {}).values())
        paused_at = min((pause.at for pause in pauses), default=None)
        stop = None if paused_at is None else _stop(sessions, paused_at)
        session = max(sessions, key=_prominence, default=self._last.get(address))
        if session is None:
            return Presence(
                address,
                "unknown" if address in self._known and now - self._started < _LISTENING_MS else "offline",
                capabilities,
                stop,
            )
        beat, progress = session.beat, session.at - session.beat.quiet_ms
        state: PresenceState = beat.state
        if not sessions:
            state = "offline"
        elif stop is not None:
            state = "paused"
        elif state == "working" and now - progress > beat.stall_after_ms:
            state = "stalled"
        return Presence(address, state, capabilities, stop, session.at, progress, **asdict(beat.details))


def _prominence(session: _Session) -> tuple[int, int]:
    """Of an agent's processes, the one that most needs a person speaks for it."""
    return ("idle", "working", "waiting").index(session.beat.state), -session.beat.quiet_ms + session.at


def _stop(sessions: list[_Session], paused_at: int) -> Stop:
    """An agent is as stopped as the least stopped of its processes."""
    stops: list[Stop] = [
        session.beat.gate if session.beat.gate and session.beat.pause_seen >= paused_at else "unreachable"
        for session in sessions
    ]
    return max(stops, key=("stopped", "mid_tool", "unenforceable", "unreachable").index, default="unreachable")
