"""The ways in which a request can fail."""

from contextlib import suppress


class SquadbusError(Exception):
    """`code` is for programs; `message` tells a person or a model what to do next."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__()
        self.args = (code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]"


class Refused(SquadbusError):
    """A rule was broken, and nothing changed."""


class Unreachable(SquadbusError):
    """No answer came, so the outcome is unknown."""


class TimedOut(Unreachable, TimeoutError):
    """What you waited for has not happened yet, and still may."""


def best_effort() -> suppress:
    """For tidying up, where a hub that is gone must not hide what the caller was doing."""
    return suppress(SquadbusError, TimeoutError)
