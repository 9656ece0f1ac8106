"""How often other agents may start an agent's turn."""

import msgspec

HOUR_SECONDS = 3600


class WakeBudget(msgspec.Struct):
    """Once spent it stays spent until a person's turn: one that refilled would let two agents talk for ever."""

    per_hour: int
    wakes: list[float] = []
    is_spent: bool = False

    def take(self, now: float) -> bool:
        self.wakes = [time for time in self.wakes if now - time < HOUR_SECONDS]
        self.is_spent = self.is_spent or len(self.wakes) >= self.per_hour
        if not self.is_spent:
            self.wakes.append(now)
        return not self.is_spent

    def refill(self) -> None:
        self.wakes, self.is_spent = [], False
