"""The process that owns the demo's folder and hub, and clears both away once its standard input ends.

The demo and all its agents hold that pipe open. So the last of them to go ends it, however it goes: `kill -9` included.
"""

import sys
import tempfile
from pathlib import Path

from squadbus.base.errors import SquadbusError
from squadbus.base.programs import report_start
from squadbus.hub import runner
from squadbus.hub.run import processes
from squadbus.hub.setup import founding
from squadbus.identity.home import Home

SQUAD, OPERATOR = "acme", "alice"


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="squadbus-demo-") as path:
        hub = founding.prepare(Home(Path(path, OPERATOR)), SQUAD, OPERATOR, "127.0.0.1:0")
        try:
            runner.start_detached(hub)
            report_start(path)
            sys.stdin.read()
        except SquadbusError as error:
            report_start(error)
        finally:
            processes.stop_all(hub)


if __name__ == "__main__":
    main()
