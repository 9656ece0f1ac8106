"""Calling an outside A2A agent, at the addresses that its operator allowed and no others."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager

import httpx
from a2a import types
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientConfig, ClientFactory
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.errors import A2AError, InternalError
from google.protobuf.json_format import ParseError

from squadbus.adapters.a2a.rest_0_3 import RestTransport
from squadbus.base.errors import Refused, SquadbusError, Unreachable
from squadbus.base.text import shorten
from squadbus.identity.addresses import is_loopback, join_address, split_address

MAX_ANSWER_BYTES = 32 * 1024 * 1024
_REQUEST_SECONDS = 300  # an agent that answers with a bare message does all its work within one request
_FIRST_LOOK_SECONDS, _LOOK_SECONDS = 0.02, 2.0
_SILENCE_SECONDS = 600

Answer = types.Task | types.Message


def origin_of(url: str) -> str:
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo:
        raise Refused("bad_address", "Give an address such as https://agent.example, with no password in it.")
    port = parsed.port or (443 if parsed.scheme == "https" else 80)
    host, _ = split_address(join_address(parsed.raw_host.decode(), port))
    if parsed.scheme == "http" and not is_loopback(host):
        raise Refused("tls_required", f"{host} is beyond loopback, so its address must start with https://.")
    return f"{parsed.scheme}://{join_address(host, port)}"


def has_stopped(answer: Answer) -> bool:
    return isinstance(answer, types.Message) or answer.status.state in TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._response.aiter_raw():
            if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                raise Refused("too_large", f"The outside agent's answer is over {MAX_ANSWER_BYTES:,} bytes.")
            yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class _AllowedOrigins(httpx.AsyncHTTPTransport):
    """Every request passes here, whatever a card or an answer has named."""

    def __init__(self, origins: Collection[str]) -> None:
        super().__init__()
        self._origins = origins

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if (origin := origin_of(str(request.url))) not in self._origins:
            raise Refused("address_not_allowed", f"{origin} is not allowed. If you trust it, add --allow {origin}.")
        try:
            response = await super().handle_async_request(request)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable("not_delivered", f"{origin} cannot be reached: {error}") from None
        if response.status_code in (401, 403):
            await response.aclose()
            raise Refused("not_admitted", f"{origin} wants a token, or a better one. Give it with --token-file.")
        # Without its Content-Encoding a compressed answer is never unpacked, so the bound holds for memory too.
        headers = {"Content-Type": response.headers.get("Content-Type", "")}
        return httpx.Response(response.status_code, headers=headers, stream=_Bounded(response))


class Outside:
    def __init__(self, url: str, card: types.AgentCard, client: Client) -> None:
        self.url, self.card, self._client = url, card, client

    async def send(self, message: types.Message) -> Answer:
        """A new task comes back at once. An answer to a task waits, or the state before it might come back."""
        configuration = types.SendMessageConfiguration(return_immediately=not message.task_id, history_length=0)
        with _as_our_errors():
            request = types.SendMessageRequest(message=message, configuration=configuration)
            [response] = [response async for response in self._client.send_message(request)]
        return response.task if response.HasField("task") else response.message

    async def get(self, task_id: str) -> types.Task:
        """It asks again through an outage, as the task may still be running."""
        deadline = asyncio.get_running_loop().time() + _SILENCE_SECONDS
        while True:
            try:
                with _as_our_errors():
                    return await self._client.get_task(types.GetTaskRequest(id=task_id, history_length=0))
            except Unreachable:
                if asyncio.get_running_loop().time() > deadline:
                    raise
                await asyncio.sleep(_LOOK_SECONDS)

    async def outcome(self, answer: Answer) -> Answer:
        """By polling, which every A2A server supports."""
        delay = _FIRST_LOOK_SECONDS
        while isinstance(answer, types.Task) and not has_stopped(answer):
            await asyncio.sleep(delay)
            answer, delay = await self.get(answer.id), min(2 * delay, _LOOK_SECONDS)
        return answer

    async def cancel(self, task_id: str) -> None:
        with _as_our_errors():
            await self._client.cancel_task(types.CancelTaskRequest(id=task_id))


@asynccontextmanager
async def reach(url: str, *, token: str | None = None, allow: Collection[str] = ()) -> AsyncIterator[Outside]:
    """`url` is the agent's base URL or its card's. It follows no redirect and uses no proxy."""
    url = url.strip().removesuffix(AGENT_CARD_WELL_KNOWN_PATH).rstrip("/")
    origins = {origin_of(address) for address in (url, *allow)}
    headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {token}"} if token else {})
    timeout = httpx.Timeout(_REQUEST_SECONDS, connect=10)
    async with httpx.AsyncClient(transport=_AllowedOrigins(origins), headers=headers, timeout=timeout) as http:
        with _as_our_errors():
            card = await A2ACardResolver(http, url).get_agent_card(http_kwargs={"timeout": 30})
        _keep_allowed(card, origins)
        config = ClientConfig(httpx_client=http, streaming=False, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"])
        factory = ClientFactory(config)
        if all(
            one.protocol_version.startswith("0.")
            for one in card.supported_interfaces
            if one.protocol_binding == "HTTP+JSON"
        ):
            factory.register("HTTP+JSON", lambda card, url, _: RestTransport(http, card, url))
        with _as_our_errors():
            client = factory.create(card)
        yield Outside(url, card, client)


def _keep_allowed(card: types.AgentCard, origins: Collection[str]) -> None:
    usable = [one for one in card.supported_interfaces if one.protocol_binding in ("JSONRPC", "HTTP+JSON")]
    if not usable:
        raise Refused("bad_card", "The agent's card offers neither JSON-RPC nor HTTP+JSON.")
    allowed = [one for one in usable if origin_of(one.url) in origins]
    if not allowed:
        origin = origin_of(usable[0].url)
        raise Refused(
            "address_not_allowed", f"The agent's card points to {origin}. If you trust it, add --allow {origin}."
        )
    del card.supported_interfaces[:]
    card.supported_interfaces.extend(allowed)


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except SquadbusError:
        raise
    except (A2AClientError, InternalError) as error:
        raise Unreachable("outside_failed", f"The outside agent failed: {_brief(error)}") from None
    except (A2AError, ParseError, ValueError, TypeError, KeyError) as error:
        raise Refused("outside_refused", f"The outside agent's answer: {_brief(error)}") from None


def _brief(error: Exception) -> str:
    return shorten(str(error).partition("\n")[0], 500)
