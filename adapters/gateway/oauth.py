"""MCP's authorization, for hosted clients that cannot be given a token. The grant that they get is a token."""

import secrets
import time
from html import escape
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec
from cachetools import TTLCache
from mcp.server.auth import provider as sdk
from mcp.server.auth.routes import create_auth_routes, create_protected_resource_routes
from mcp.server.auth.settings import ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken
from pydantic import AnyHttpUrl
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route, request_response

from squadbus.adapters.gateway.tokens import CONSENT_MINUTES, Tokens
from squadbus.base.files import read_json, write_json
from squadbus.base.text import one_line, shorten
from squadbus.identity.addresses import is_loopback
from squadbus.identity.keys import fingerprint

_CONSENT_PATH = "/consent"
_CODE_SECONDS = 300
_MOST_PENDING = 1000  # Anybody may register and ask, so until a person consents it stays in bounded memory.
_LARGEST_BYTES = 16 * 1024
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}
_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Join {squad}</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<style>body {{ font: 1rem/1.5 system-ui, sans-serif; max-width: 32rem; margin: 10vh auto; padding: 0 1rem }}
input, button {{ font: inherit; padding: .6rem; width: 100%; box-sizing: border-box; margin: .4rem 0 }}</style>
<main><h1>Join {squad}</h1>{body}</main></html>"""
_FORM = """<p>An app that calls itself <b>{name}</b> asks to act as one agent of this squad. If you agree, its access
is sent to <b>{destination}</b>. Go on only if you have just asked that app to connect.</p>
<p>On the gateway's machine, run <code>squadbus gateway token add NAME --for mcp --oauth</code>.</p>{complaint}
<form method="post"><label>The code that it prints <input name="code" autocomplete="off" required></label>
<button>Allow</button></form>"""


class _Asked(NamedTuple):
    client: Client
    params: sdk.AuthorizationParams


class _Granted(sdk.AuthorizationCode):
    secret: str


class _StoredClient(msgspec.Struct):
    client: dict[str, Any]
    version: Literal[1] = 1


class Provider(sdk.OAuthAuthorizationServerProvider[_Granted, sdk.RefreshToken, sdk.AccessToken]):
    def __init__(self, home: Path, squad: str, origin: str, path: str) -> None:
        self._tokens, self._folder = Tokens(home), home / "gateway" / "clients"
        self._squad, self._origin, self._resource = squad, origin, origin + path
        self._clients: TTLCache[str, Client] = TTLCache(_MOST_PENDING, CONSENT_MINUTES * 60)
        self._asked: TTLCache[str, _Asked] = TTLCache(_MOST_PENDING, CONSENT_MINUTES * 60)
        self._granted: TTLCache[str, _Granted] = TTLCache(_MOST_PENDING, _CODE_SECONDS)

    def routes(self) -> list[Route]:
        issuer, consent = AnyHttpUrl(self._origin), request_response(self._consent)
        options = ClientRegistrationOptions(enabled=True), RevocationOptions(enabled=True)
        [about] = create_protected_resource_routes(AnyHttpUrl(self._resource), [issuer], resource_name=self._squad)
        return [
            *create_auth_routes(self, issuer, None, *options),
            about,
            Route("/.well-known/oauth-protected-resource", about.endpoint),
            Route(_CONSENT_PATH, RequestBodyLimitMiddleware(consent, _LARGEST_BYTES), methods=["GET", "POST"]),
        ]

    async def get_client(self, client_id: str) -> Client | None:
        if (file := self._file(client_id)).exists():
            return Client.model_validate(read_json(file, _StoredClient).client)
        return self._clients.get(client_id)

    async def register_client(self, client_info: Client) -> None:
        if len(client_info.model_dump_json()) > _LARGEST_BYTES:
            raise sdk.RegistrationError("invalid_client_metadata", f"It may have {_LARGEST_BYTES:,} bytes.")
        for address in client_info.redirect_uris or ():
            if not address.host or (address.scheme == "http" and not is_loopback(address.host.strip("[]"))):
                raise sdk.RegistrationError("invalid_redirect_uri", "It needs a host, and beyond loopback https.")
        self._clients[client_info.client_id] = client_info

    async def authorize(self, client: Client, params: sdk.AuthorizationParams) -> str:
        if (params.resource or self._resource).rstrip("/") not in (self._resource, self._origin):
            raise sdk.AuthorizeError("invalid_target", f"This server grants access only to {self._resource}.")
        if len(params.model_dump_json()) > _LARGEST_BYTES:
            raise sdk.AuthorizeError("invalid_request", f"It may have {_LARGEST_BYTES:,} bytes.")
        self._asked[id := secrets.token_urlsafe()] = _Asked(client, params)
        return f"{self._origin}{_CONSENT_PATH}?request={id}"

    async def load_authorization_code(self, client: Client, authorization_code: str) -> _Granted | None:
        return self._granted.get(authorization_code)

    async def exchange_authorization_code(self, client: Client, authorization_code: _Granted) -> OAuthToken:
        token = self._tokens.check(authorization_code.secret, "mcp")
        if self._granted.pop(authorization_code.code, None) is None or token is None:
            raise sdk.TokenError("invalid_grant", "That code was used, or its token was revoked.")
        seconds = None if token.expires is None else int(token.expires / 1000 - time.time())
        return OAuthToken(access_token=authorization_code.secret, expires_in=seconds)

    async def load_refresh_token(self, client: Client, refresh_token: str) -> None:
        """There is none: access lasts as long as the token."""

    async def exchange_refresh_token(
        self, client: Client, refresh_token: sdk.RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        raise sdk.TokenError("unsupported_grant_type")

    async def load_access_token(self, token: str) -> sdk.AccessToken | None:
        if (found := self._tokens.check(token, "mcp")) is None:
            return None
        return sdk.AccessToken(token=token, client_id=found.client or "", scopes=[], subject=found.name)

    async def revoke_token(self, token: sdk.AccessToken | sdk.RefreshToken) -> None:
        self._tokens.revoke(token.subject or "")

    async def _consent(self, request: Request) -> Response:
        id = request.query_params.get("request", "")
        if (asked := self._asked.get(id)) is None:
            return self._page("<p>This request is over. Start again in the app.</p>", 404)
        (client, params), complaint = asked, ""
        if request.method == "POST":
            if secret := self._tokens.redeem(str((await request.form()).get("code", "")).strip(), client.client_id):
                self._asked.pop(id, None)
                return self._grant(asked, secret)
            complaint = '<p role="alert"><b>That code is wrong, used or too old.</b> Make another.</p>'
        name, address = shorten(one_line(client.client_name or "nothing"), 100), urlsplit(str(params.redirect_uri))
        destination = escape(f"{address.scheme}://{address.hostname}")
        form = _FORM.format(name=escape(name), destination=destination, complaint=complaint)
        return self._page(form, 403 if complaint else 200)

    def _grant(self, asked: _Asked, secret: str) -> Response:
        (client, params), code = asked, secrets.token_urlsafe()
        write_json(self._file(client.client_id), _StoredClient(client.model_dump(mode="json", exclude_none=True)))
        terms: dict[str, Any] = params.model_dump(exclude={"state"}) | {
            "scopes": params.scopes or [],
            "client_id": client.client_id,
        }
        self._granted[code] = _Granted(code=code, secret=secret, expires_at=time.time() + _CODE_SECONDS, **terms)
        address = sdk.construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state, iss=str(AnyHttpUrl(self._origin))
        )
        return RedirectResponse(address, 303, _HEADERS)

    def _page(self, body: str, status: int) -> Response:
        return HTMLResponse(_PAGE.format(squad=escape(self._squad), body=body), status, _HEADERS)

    def _file(self, client_id: str) -> Path:
        return self._folder / f"{fingerprint(client_id, 32)}.json"
