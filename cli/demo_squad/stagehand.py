"""The process that owns the demo's folder and hub, and clears both away once its standard input ends.

The demo and all its cast hold that pipe open. So the last of them to go ends it, however it goes: `kill -9` included.
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from squadbus.base.errors import SquadbusError
from squadbus.hub import runner
from squadbus.hub.run import processes
from squadbus.hub.setup import founding
from squadbus.identity.home import Home

SQUAD, OPERATOR = "acme", "alice"


class Word(msgspec.Struct):
    """The one line that it writes."""

    folder: str = ""
    failure: tuple[str, str] | None = None


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="squadbus-demo-") as path:
        hub = founding.prepare(Home(Path(path, OPERATOR)), SQUAD, OPERATOR, "127.0.0.1:0")
        try:
            runner.start_detached(hub)
            _say(Word(path))
            sys.stdin.read()
        except SquadbusError as error:
            _say(Word(failure=(error.code, error.message)))
        finally:
            processes.stop_all(hub)


def _say(word: Word) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), msgspec.json.encode(word) + b"\n")


if __name__ == "__main__":
    main()
