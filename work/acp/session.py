"""One agent's process and one conversation with it.

async with Session(parse_agent("claude")[0], home, "planner", folder) as session:
    turn = await session.prompt("What does this repository do?")
print(turn.words, session.usage)
"""

import asyncio
import os
import shutil
import tempfile
import time
from asyncio.subprocess import PIPE
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from acp import RequestError
from acp.connection import Connection

from squadbus.base.errors import Refused
from squadbus.base.resource import Resource
from squadbus.base.tasks import stop
from squadbus.base.text import shorten
from squadbus.supervisor.driven import DrivenLaunch
from squadbus.supervisor.usage import Usage
from squadbus.vendors.acp import TOOL_SERVER, Extras
from squadbus.work.acp.calls import Json, Request, table
from squadbus.work.acp.kinds import AgentKind
from squadbus.work.acp.meter import Meter
from squadbus.work.acp.turns import Listener, Log, Turn, failure

WORKER_VARIABLE = "SQUADBUS_WORKER"  # Our own hooks stand back where it is set.
START_SECONDS, LOGIN_SECONDS, CANCEL_SECONDS = 180, 15, 3
_LOOK_SECONDS = 0.25
_CLIENT = {
    "protocolVersion": 1,
    "clientCapabilities": {},
    "clientInfo": {"name": "squadbus", "version": version("squadbus")},
}


async def deny(_request: Request) -> bool:
    return False


class Session(Resource):
    """`decide` answers its requests for permission, and `tools` is the command of an MCP server for it.

    Given the `id` of an earlier session, it carries on with that if it can, and `is_resumed` says whether it did.
    Give that session's `usd_so_far` too, so that its cost is not counted again.
    """

    launch: DrivenLaunch

    def __init__(
        self,
        kind: AgentKind,
        home: Path,
        name: str,
        folder: Path,
        *,
        id: str | None = None,
        usd_so_far: float = 0,
        tools: Sequence[str] = (),
        decide: Callable[[Request], Awaitable[bool]] = deny,
        log: Log = lambda _kind, _text: None,
        on_update: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self.kind, self.id, self.is_resumed = kind, id, False
        self.seconds = 0.0  # spent in turns, but not in waiting for a decision
        self._home, self._name, self._folder, self._tools = home, name, folder, tools
        self._decide, self._log, self._on_update = decide, log, on_update
        self._meter, self._usd_earlier = Meter(kind.profile.metering), usd_so_far
        self._listener: Listener | None = None
        self._deciding: set[asyncio.Future[bool]] = set()
        self._login_state: asyncio.Future[object] = asyncio.get_running_loop().create_future()

    @property
    def usage(self) -> Usage:
        return self._meter.total

    @property
    def usd_so_far(self) -> float:
        """The vendor's own figure for the whole conversation."""
        return self._meter.usd or self._usd_earlier * self.is_resumed

    @property
    def model(self) -> str | None:
        return self.kind.model or self._meter.model or None

    async def close(self) -> None:
        """Ends the agent, and every process that it started."""
        await self._cleanup.aclose()

    async def require_login(self) -> None:
        """Most agents refuse to start a session without one. This waits for the word of those that do not."""
        if self.kind.profile.announces_login:
            await asyncio.wait([self._login_state], timeout=LOGIN_SECONDS)
            if self._login_state.done() and self._login_state.result() == "unauthenticated":
                raise self._logged_out("it has no account")

    async def prompt(self, text: str, *, seconds: float = float("inf")) -> Turn:
        """Cancelling this cancels the turn. `seconds` does not count the time that a request waits for a decision."""
        self._log("prompt", text)
        self._meter.begin_turn()
        listener = self._listener = Listener(self.kind.profile, self._log)
        reply: Json = {}
        request = self._send("session/prompt", sessionId=self.id, prompt=[{"type": "text", "text": text}])
        try:
            reply = await self._answer(request, seconds)
            return listener.end(str(reply.get("stopReason")))
        except RequestError as error:
            return failure(error.code, str(error), error.data)
        except TimeoutError:
            return Turn("failed", f"The turn was stopped after {seconds / 60:g} minutes.")
        except ConnectionError:
            return Turn("failed", f"The agent's process ended. {self._last_errors()}".strip())
        finally:
            self._listener = None
            reply = reply or await self._cancel(request)
            listener.close()
            self._meter.end_turn(reply)
            self._on_update()

    async def _open(self) -> None:
        try:
            await self._start_process()
            await self._begin_conversation()
        except (RequestError, OSError) as error:
            raise self._refusal(error) from None

    async def _start_process(self) -> None:
        profile, vendor = self.kind.profile, self.kind.vendor
        if (program := shutil.which(profile.command[0])) is None:
            raise Refused("not_installed", self.kind.not_installed)
        scratch = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="squadbus-")))
        self._errors = scratch / "errors"
        extras = profile.add_tools(self._tools, scratch) if profile.add_tools and self._tools else Extras()
        self.argv = [str(Path(program).absolute()), *profile.command[1:], *extras.arguments]
        self.launch = DrivenLaunch.begin(self._home, self._name, self._folder, vendor=vendor, model=self.kind.model)
        self._cleanup.push_async_callback(self._end_processes)
        added = {**profile.environment, **extras.environment, WORKER_VARIABLE: "1", "PWD": str(self._folder)}
        with self._errors.open("wb") as errors:
            self._process = await asyncio.create_subprocess_exec(
                *self.argv,
                cwd=self._folder,
                env=self.launch.environment(os.environ | added),
                stdin=PIPE,
                stdout=PIPE,
                stderr=errors,
                start_new_session=True,
            )
        assert self._process.stdin is not None
        self._cleanup.callback(self._process.stdin.close)
        # The SDK's typed client drops what vendors add to a message, such as usage, so this is its layer below.
        self._connection = Connection(self._handle, self._process.stdin, self._process.stdout)
        self._cleanup.push_async_callback(self._disconnect)
        await asyncio.to_thread(self.launch.started, self._process.pid)

    async def _end_processes(self) -> None:
        await asyncio.to_thread(self.launch.end)
        if hasattr(self, "_process"):
            with suppress(TimeoutError):  # Its pipes close only once they have been read to their end.
                await asyncio.wait_for(self._process.communicate(), CANCEL_SECONDS)

    async def _disconnect(self) -> None:
        with suppress(ConnectionError):
            await self._connection.close()

    async def _begin_conversation(self) -> None:
        abilities = table((await self._ask("initialize", **_CLIENT)).get("agentCapabilities"))
        tools = () if self.kind.profile.add_tools else self._tools
        servers = [{"name": TOOL_SERVER, "command": tools[0], "args": tools[1:], "env": []}] if tools else []
        place = {"cwd": str(self._folder), "mcpServers": servers}
        if self.id is not None and abilities.get("loadSession"):
            try:
                state, self.is_resumed = await self._ask("session/load", sessionId=self.id, **place), True
            except RequestError as error:
                self._log("event", f"The earlier session could not be loaded, so this is a new one: {error}")
        if not self.is_resumed:
            state = await self._ask("session/new", **place)
            self.id = str(state.get("sessionId"))
        elif self.kind.profile.resumes_cost:
            self._meter = Meter(self.kind.profile.metering, self._usd_earlier)
        if mode := self.kind.profile.asking_mode:
            await self._ask("session/set_mode", sessionId=self.id, modeId=mode)
        await self._choose_model(state)

    async def _choose_model(self, state: Json) -> None:
        option = next((one for one in map(table, state.get("configOptions") or ()) if one.get("id") == "model"), None)
        current = option.get("currentValue") if option else table(state.get("models")).get("currentModelId")
        wanted, self._meter.model = self.kind.model, self.kind.model or str(current or "")
        if wanted is None:
            return
        offered = [str(table(one).get("value")) for one in (option or {}).get("options") or ()]
        value = next((one for one in offered if one.partition("(")[0] == wanted), wanted)
        try:
            if option:
                await self._ask("session/set_config_option", sessionId=self.id, configId="model", value=value)
            else:
                await self._ask("session/set_model", sessionId=self.id, modelId=value)
        except RequestError as error:
            advice = f"It offers: {shorten(', '.join(offered), 400)}." if offered else f"It says: {error}"
            raise Refused("unknown_model", f"{self.kind.vendor} will not use the model {wanted}. {advice}") from None

    def _send(self, method: str, **params: Any) -> "asyncio.Task[Any]":
        return asyncio.create_task(self._connection.send_request(method, params))

    async def _ask(self, method: str, **params: Any) -> Json:
        request = self._send(method, **params)
        try:
            return await self._answer(request, START_SECONDS)
        finally:
            await stop(request)

    async def _answer(self, request: "asyncio.Task[Any]", seconds: float) -> Json:
        """It watches the process too, since a child of one that was killed can keep the pipes open."""
        while not request.done():
            if self._process.returncode is not None:
                raise ConnectionError
            if seconds <= 0:
                raise TimeoutError
            before = time.monotonic()
            await asyncio.wait([request], timeout=_LOOK_SECONDS)
            passed = 0 if self._deciding else time.monotonic() - before
            seconds -= passed
            self.seconds += passed if self._listener else 0
        return table(request.result())

    async def _cancel(self, request: "asyncio.Task[Any]") -> Json:
        """Gives it a moment to save its conversation, and to say what the turn has used."""
        for decision in self._deciding:
            decision.cancel()
        try:
            if not request.done():
                await self._connection.send_notification("session/cancel", {"sessionId": self.id})
            return await self._answer(request, CANCEL_SECONDS)
        except (RequestError, OSError):
            return {}
        finally:
            await stop(request)

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if method == "session/request_permission":
            return {"outcome": await self._permission(table(params))}
        if method == "session/update":
            update = table(table(params).get("update"))
            self._meter.see(update)
            if self._listener is not None:
                self._listener.see(update)
                self._on_update()
        elif method == "auth/status_update" and not self._login_state.done():
            self._login_state.set_result(table(params).get("state"))
        elif not is_notification:
            raise RequestError.method_not_found(method)
        return None

    async def _permission(self, params: Json) -> Json:
        """Never "always": the agent would then stop asking, and might write that into its person's settings."""
        if (listener := self._listener) is None:
            return {"outcome": "cancelled"}
        decision = asyncio.ensure_future(self._decide(listener.request(table(params.get("toolCall")))))
        self._deciding.add(decision)
        try:
            await asyncio.wait([decision])
        finally:
            await stop(decision)
            self._deciding.discard(decision)
        if decision.cancelled():
            return {"outcome": "cancelled"}
        if not (is_allowed := decision.result()):
            listener.denied()
        for option in map(table, params.get("options") or ()):
            if option.get("kind") == ("allow_once" if is_allowed else "reject_once"):
                return {"outcome": "selected", "optionId": option.get("optionId")}
        return {"outcome": "cancelled"}

    def _refusal(self, error: BaseException) -> Refused:
        vendor, login = self.kind.vendor, self.kind.profile.login
        if isinstance(error, RequestError):
            turn = failure(error.code, str(error), error.data)
        elif isinstance(error, TimeoutError):
            turn = Turn("failed", f"It gave no answer in {START_SECONDS} s. Does it speak the Agent Client Protocol?")
        else:
            turn = failure(None, self._last_errors() or (error.args and str(error)) or "Its process ended.")
        if turn.ending == "logged_out":
            return self._logged_out(turn.words)
        advice = f" If it is not logged in, run `{login}`." if login else ""
        return Refused("agent_failed", f"{vendor} did not start: {turn.words.rstrip('.')}.{advice}")

    def _last_errors(self) -> str:
        with suppress(OSError), self._errors.open("rb") as errors:
            errors.seek(max(0, self._errors.stat().st_size - 600))
            return errors.read().decode(errors="replace").strip()
        return ""

    def _logged_out(self, words: str) -> Refused:
        vendor, login = self.kind.vendor, self.kind.profile.login
        advice = f"Run `{login}`" if login else "Log in to it"
        return Refused("not_logged_in", f"{vendor} is not logged in ({shorten(words, 200)}). {advice}, and try again.")
