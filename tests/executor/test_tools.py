import sys
from pathlib import Path
from typing import Annotated

import msgspec
import pydantic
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
    monkeypatch.setenv("DEPLOY_USER", "hunter")
    monkeypatch.setenv("DEPLOY_KEY", "hunter2")
    monkeypatch.setenv("OTHER_KEY", "swordfish")
    seen = (await call("environment")).result
    assert seen["DEPLOY_KEY"] == "[secret]"
    assert "OTHER_KEY" not in seen
    assert seen["HOME"] != str(Path.home())


async def test_the_time_limit_ends_the_tool():
    assert (await call("hang")).failure == "tool_timed_out"


async def test_a_tools_children_end_with_it():
    await ended((await call("leave_a_child")).result)


USERS_FILE = """
from __future__ import annotations
import os, msgspec
from cloud_beside_the_tools import REGION
from squadbus.executor.task.tools import Registry
tools, TOKEN = Registry(), os.environ["TOKEN"]
class Size(msgspec.Struct):
    cores: int
class Quota(msgspec.Struct):
    size: Size
@tools.tool(version=1, secrets=["TOKEN"])
def set_quota(quota: Quota) -> str:
    return f"{quota.size.cores} in {REGION}"
@tools.tool(version=1)
def without_the_token() -> None: ...
"""


async def test_a_file_of_tools_runs_as_a_script_would_or_says_why_not(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "cloud_beside_the_tools.py").write_text("REGION = 'north'")
    (source := tmp_path / "tools.py").write_text(USERS_FILE, encoding="utf-8-sig", newline="\r\n")
    set_quota, without_the_token = load_registry(source).tools.values()
    assert await run_tool(source, set_quota, {"quota": {"size": {"cores": 2}}}) == ToolReturned("2 in north")
    assert (await run_tool(source, without_the_token, {})).why == "KeyError: 'TOKEN'"


@pytest.mark.parametrize(
    ("how", "why"), [("exit", "status 3"), ("raise", "no luck"), ("flood", "16000 bytes"), ("mistype", "valid string")]
)
async def test_failures_say_why(how, why):
    outcome = await call("misbehave", how=how)
    assert (outcome.failure, why in outcome.why) == ("tool_failed", True)


@pytest.mark.parametrize("arguments", [{}, {"left": "two"}, {"left": 1, "extra": 1}])
def test_arguments_are_typed(arguments):
    with pytest.raises(ValueError, match=r"left|extra"):
        REGISTRY.tools["add", 1].check(arguments)


def untyped(path): ...
def opaque(path: Registry) -> None: ...
def variadic(*paths: str) -> None: ...


@pytest.mark.parametrize(
    ("function", "terms", "cause"),
    [
        (untyped, {}, "annotation for: path, return"),
        (opaque, {}, "JSON can hold for: path"),
        (variadic, {}, "`paths`"),
        (None, {"version": "1"}, "whole number"),
        (None, {"seconds": 0}, "above 0"),
        (None, {"secrets": "TOKEN"}, "a list of names"),
    ],
)
def test_a_tool_that_could_never_run_is_refused_when_it_is_defined(function, terms, cause):
    with pytest.raises(ValueError, match=cause):
        Registry().tool(**{"version": 1} | terms)(function)


class Size(pydantic.BaseModel):
    cores: int = pydantic.Field(le=64)


def test_tools_take_models_and_numbers_in_quotes_and_keep_every_kind_of_limit():
    def resize(schema: Size, disks: Annotated[int, msgspec.Meta(le=4)] = 1) -> Size: ...

    (registry := Registry()).tool(version=1)(resize)
    tool = registry.tools["resize", 1]
    assert tool.check({"schema": {"cores": "20"}}) == {"schema": Size(cores=20), "disks": 1}
    assert tool.as_json({"schema": {"cores": "20"}, "disks": "2"}) == {"schema": {"cores": 20}, "disks": 2}
    assert tool.card.arguments["properties"]["disks"]["maximum"] == 4
    for too_much in ({"schema": {"cores": 65}}, {"schema": {"cores": 1}, "disks": 5}):
        with pytest.raises(ValueError, match=r"equal to 64|<= 4"):
            tool.check(too_much)
