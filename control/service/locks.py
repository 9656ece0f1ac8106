"""The live locks in Redis: leases and pause flags.

Redis grants nothing. It times the leases, and a lapse counts only once the ledger has it. Whenever Redis may have
missed something (it is empty, the hub was down, or its clock was set) it is rebuilt with fresh leases.

A renewal leaves no record, so the ledger cannot stop a deposed controller from confirming one. Redis does: it serves
only the controller whose term began at the latest ledger record.
"""

import asyncio
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from squadbus.base.errors import Refused
from squadbus.base.tasks import keeping_cancellation, wait_for

_TICK_SECONDS = 0.1
_QUIET_TICK_SECONDS = 0.5  # while no lease is about to run out
_IDLE_TICK_SECONDS = 2.0  # while there is no lease
_TIMEOUT_SECONDS = 1.0
_TERM_MS = 6000  # Redis forgets a silent controller, since a restore takes the ledger's numbers back
_DOWNTIME_MS = 1000

# KEYS: term, tick, leases, pauses. ARGV: term, its milliseconds, longest gap, rebuild?, then (op, name)...
# A lease's name is its handoff, fence and milliseconds, and then the scopes whose pause keeps it from lapsing.
_TICK = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function length(lease) return tonumber(string.match(lease, '^%S+ %S+ (%d+)')) end
local function is_paused(lease)
    for scope in string.gmatch(string.match(lease, '^%S+ %S+ %d+ (.*)'), '%S+') do
        if redis.call('SISMEMBER', KEYS[4], scope) == 1 then return true end
    end
    return false
end
if tonumber(redis.call('GET', KEYS[1]) or 0) > tonumber(ARGV[1]) then return {'deposed'} end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
if ARGV[4] == '1' then
    redis.call('DEL', KEYS[3], KEYS[4])
elseif math.abs(now - (redis.call('GET', KEYS[2]) or 0)) > tonumber(ARGV[3]) then
    return {'rebuild'}
end
redis.call('SET', KEYS[2], now)
local renewed = {}
for i = 5, #ARGV, 2 do
    local op, name = ARGV[i], ARGV[i + 1]
    if op == 'hold' or (op == 'renew' and redis.call('ZSCORE', KEYS[3], name)) then
        redis.call('ZADD', KEYS[3], now + length(name), name)
        if op == 'renew' then renewed[#renewed + 1] = name end
    elseif op == 'drop' then redis.call('ZREM', KEYS[3], name)
    elseif op == 'pause' then redis.call('SADD', KEYS[4], name)
    elseif op == 'resume' then redis.call('SREM', KEYS[4], name) end
end
local lapsed = {}
for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[3], '-inf', now, 'LIMIT', 0, 500)) do
    if is_paused(name) then
        redis.call('ZADD', KEYS[3], now + length(name), name)
    else
        redis.call('ZREM', KEYS[3], name)
        lapsed[#lapsed + 1] = name
    end
end
return {'ok', renewed, lapsed, redis.call('ZCOUNT', KEYS[3], '-inf', now + 1000), redis.call('ZCARD', KEYS[3])}
"""


class Lease(NamedTuple):
    handoff: str
    fence: int
    milliseconds: int
    scopes: tuple[str, ...]


class Locks:
    def __init__(self, url: str, squad: str) -> None:
        self.up = False
        self.lapsed: list[Lease] = []
        self.first_record = 0  # of this controller's term
        self._keys = [f"squadbus:{{{squad}}}:{name}" for name in ("term", "tick", "leases", "pauses")]
        self._redis = Redis.from_url(
            url,
            decode_responses=True,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        self._script = self._redis.register_script(_TICK)
        self._changes: dict[str, str] = {}
        self._renewals: list[tuple[str, Callable[[], None]]] = []
        self._rest = _TICK_SECONDS  # until the next tick
        self._stale = True
        self._urgent = asyncio.Event()

    async def close(self) -> None:
        await self._redis.aclose()

    def hold(self, lease: Lease) -> None:
        self._changes[_name(lease)] = "hold"
        if self._rest > _TICK_SECONDS:
            self._urgent.set()

    def drop(self, lease: Lease) -> None:
        self._changes[_name(lease)] = "drop"

    def flag(self, scope: str, paused: bool) -> None:
        self._changes[scope] = "pause" if paused else "resume"

    def renew(self, lease: Lease, confirm: Callable[[], None]) -> None:
        """`confirm` is called once Redis has it. If it never is, the owner asks again."""
        self._renewals.append((_name(lease), confirm))
        self._urgent.set()

    def start_afresh(self) -> None:
        self._stale = True
        self.lapsed.clear()

    async def keep(self, refill: Callable[[], None], wake: Callable[[], None]) -> None:
        """Runs until another controller leads. `refill` must hold every lease and flag every pause again."""
        while True:
            await wait_for(self._urgent, self._rest)
            self._urgent.clear()
            was_up = self.up
            if await self.tick(refill) or self.up != was_up:
                wake()

    async def tick(self, refill: Callable[[], None]) -> bool:
        """Whether it found anything for the controller to act on."""
        rebuild, self._stale = self._stale, False
        if rebuild:
            self._changes.clear()
            refill()
        changes, self._changes = self._changes, {}
        renewals, self._renewals = self._renewals, []
        steps = (*((op, name) for name, op in changes.items()), *(("renew", name) for name, _ in renewals))
        longest_gap = _DOWNTIME_MS + round(self._rest * 1000)
        arguments: list[str | int] = [self.first_record, _TERM_MS, longest_gap, int(rebuild), *chain(*steps)]
        try:
            with keeping_cancellation():
                verdict, *lists = await self._script(self._keys, arguments)
        except (RedisError, OSError):
            self.start_afresh()
            if not rebuild:  # one failure may be a restart that is over, or our own stall
                return await self.tick(refill)
            self.up, self._rest = False, _TICK_SECONDS
            return False
        if verdict == "deposed":
            raise Refused("deposed", "Another controller leads this squad.")
        if verdict == "rebuild":
            self.start_afresh()
            self._renewals = renewals + self._renewals
            return await self.tick(refill)
        soon, held = lists[2:]
        calm = _QUIET_TICK_SECONDS if held else _IDLE_TICK_SECONDS
        self.up, self._rest = True, _TICK_SECONDS if changes or self._changes or soon else calm
        renewed = set(lists[0])
        for name, confirm in renewals:
            if name in renewed:
                confirm()
        if not self._stale:
            # A lease that was given afresh while this tick was under way has not lapsed.
            self.lapsed += [_lease(name) for name in lists[1] if name not in self._changes]
        return bool(renewed or self.lapsed)


def _name(lease: Lease) -> str:
    return f"{lease.handoff} {lease.fence} {lease.milliseconds} {' '.join(lease.scopes)}"


def _lease(name: str) -> Lease:
    handoff_id, fence, milliseconds, *scopes = name.split()
    return Lease(handoff_id, int(fence), int(milliseconds), tuple(scopes))
