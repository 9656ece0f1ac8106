import os
import subprocess
import time
from pathlib import Path

from squadbus.executor.task.tools import Registry

tools = Registry()


@tools.tool(version=1, consequential=False)
def add(left: int, right: int = 1) -> int:
    """Add two numbers."""
    print("noise that must not corrupt the result")
    return left + right


@tools.tool(version=1, consequential=False, secrets=["DEPLOY_USER", "DEPLOY_KEY"])
async def environment() -> dict[str, str]:
    return dict(os.environ)


@tools.tool(version=1, consequential=False, seconds=0.1)
def hang() -> None:
    time.sleep(600)


@tools.tool(version=1, consequential=False)
def leave_a_child() -> int:
    return subprocess.Popen(["sleep", "600"]).pid


@tools.tool(version=1, consequential=False)
def misbehave(how: str) -> str:
    if how == "exit":
        os._exit(3)
    if how == "raise":
        raise RuntimeError("no luck")
    return "x" * 20_000 if how == "flood" else 7


@tools.tool(version=1, secrets=["NO_SUCH_KEY"])
def locked_out() -> None: ...


@tools.tool(version=1)
def deploy(log: str) -> str:
    """Append a line to the log."""
    with Path(log).open("a") as file:
        file.write("deployed\n")
    return "deployed"


@tools.tool(version=1, consequential=False, seconds=120)
def linger(log: str) -> None:
    with Path(log).open("a") as file:
        file.write(f"{os.getpid()}\n")
    time.sleep(600)
