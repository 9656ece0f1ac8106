from pathlib import Path

import msgspec
import pytest

from squadbus.executor.task.machine import ToolReturned
from squadbus.executor.task.tool_process import run_tool
from squadbus.executor.task.tools import Registry, load_registry
from tests.executor.processes import ended

SOURCE = Path(__file__).with_name("sample_tools.py")
REGISTRY = load_registry(SOURCE)


def call(name, **arguments):
    return run_tool(SOURCE, REGISTRY.tools[name, 1], arguments)


async def test_a_tool_returns_its_result():
    assert await call("add", left=2) == ToolReturned(3)


async def test_a_tool_gets_only_its_own_secrets_and_cannot_return_them(monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "hunter2")
    monkeypatch.setenv("OTHER_KEY", "swordfish")
    seen = (await call("environment")).result
    assert seen["DEPLOY_KEY"] == "[secret]"
    assert "OTHER_KEY" not in seen
    assert seen["HOME"] != str(Path.home())


async def test_a_missing_secret_is_named():
    assert "DEPLOY_KEY" in (await call("environment")).why


async def test_the_time_limit_ends_the_tool_and_its_children(tmp_path):
    outcome = await call("hang", pid_file=str(tmp_path / "pid"))
    assert outcome.failure == "tool_timed_out"
    await ended(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("how", "why"), [("exit", "status 3"), ("raise", "no luck"), ("flood", "16000 bytes"), ("mistype", "got `int`")]
)
async def test_failures_say_why(how, why):
    outcome = await call("misbehave", how=how)
    assert (outcome.failure, why in outcome.why) == ("tool_failed", True)


@pytest.mark.parametrize("arguments", [{}, {"left": "2"}, {"left": 1, "extra": 1}])
def test_arguments_are_typed(arguments):
    with pytest.raises(msgspec.ValidationError):
        REGISTRY.tools["add", 1].check(arguments)


def test_an_untyped_tool_is_refused():
    with pytest.raises(ValueError, match="annotation for: path, return"):

        @Registry().tool(version=1)
        def remove(path): ...
