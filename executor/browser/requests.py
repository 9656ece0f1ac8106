"""What can be told about one request by looking at it. No I/O."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

DEFAULT_PORTS = {"http": 80, "https": 443}
STATIC_KINDS = frozenset({"Script", "Stylesheet", "Image", "Font", "Other"})
STATIC_PATH = re.compile(r"\.(m?js|css|png|jpe?g|gif|svg|webp|avif|ico|woff2?|ttf|otf)$", re.IGNORECASE)
CACHE_BUSTER = re.compile(r"((v|ver|version|h|hash|dpl)=[\w.-]{1,40})?")
MULTIPART_FIELD = re.compile(
    r'form-data; name="([^"]*)"(?:; filename="([^"]*)")?\r\n(?:[^\r]+\r\n)*\r\n(.*?)\r\n--', re.DOTALL
)
GRAPHQL = re.compile(r"\s*(query|mutation|fragment|\{)\s*(\w*)")
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
ID_SEGMENT = re.compile(r"(?<=/)(?!v\d+(/|$))(\d+|(?=[^/]*\d)[^/]{8,}|[^/]+\.(pdf|docx?|txt|png|jpe?g))(?=/|$)")
LONG_TOKEN = re.compile(r"[\w+/=-]{24,}")
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class Origin(msgspec.Struct, frozen=True):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        parts = urlsplit(url)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
            raise ValueError(f"{url!r} is not a web address. Write it like https://forms.example.com")
        return cls(parts.scheme, parts.hostname.encode("idna").decode(), parts.port or DEFAULT_PORTS[parts.scheme])

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + (f":{self.port}" if self.port != DEFAULT_PORTS[self.scheme] else "")


class Request(msgspec.Struct, frozen=True, dict=True):
    method: str
    url: str
    kind: str = "Document"
    body: str = ""
    redirected: bool = False
    streams: bool = False  # part of the body comes from a file, and is not in `body`

    @cached_property
    def fields(self) -> list[tuple[str, str]]:
        """The named values in the query and in the body. A file is given by its name."""
        in_query = parse_qsl(urlsplit(self.url).query, keep_blank_values=True)
        if self.body.startswith("--"):
            return in_query + [(name, file or text) for name, file, text in MULTIPART_FIELD.findall(self.body)]
        with suppress(msgspec.DecodeError, RecursionError):
            return in_query + list(_leaves(msgspec.json.decode(self.body), ""))
        if re.match(r"[^\s=]+=\S*\Z", self.body):
            return in_query + parse_qsl(self.body, keep_blank_values=True)
        return in_query + ([("", self.body)] if self.body else [])

    @cached_property
    def _graphql(self) -> list[str]:
        return [
            text
            for name, text in self.fields
            if re.fullmatch(r"(\d+\.)?query", name) and GRAPHQL.match(text) and "{" in text
        ]

    @property
    def operation(self) -> str:
        named = (text for name, text in self.fields if name == "operationName")
        first = (found[1] for text in self._graphql if (found := re.search(r"(?:query|mutation)\W*(\w+)", text)))
        return (next(named, "") or next(first, ""))[:100]

    @property
    def address(self) -> str:
        """Without the query, which might hold the form's data."""
        return self.url.partition("?")[0][:200]

    @property
    def address_pattern(self) -> str:
        return f"{Origin.of(self.url)}{ID_SEGMENT.sub('*', urlsplit(self.url).path)}"

    @property
    def is_query(self) -> bool:
        return bool(self._graphql) and not any(re.search(r"\bmutation\b", text) for text in self._graphql)

    @property
    def is_read(self) -> bool:
        return self.is_query if self._graphql else self.method in ("GET", "HEAD")

    @property
    def is_by_script(self) -> bool:
        return self.kind in ("XHR", "Fetch")

    @property
    def is_static(self) -> bool:
        parts = urlsplit(self.url)
        is_file = STATIC_PATH.search(parts.path) and CACHE_BUSTER.fullmatch(parts.query)
        return self.is_read and self.kind in STATIC_KINDS and bool(is_file)

    @property
    def is_opaque(self) -> bool:
        """Whether it has room for answers in an encoding that we cannot read."""
        values = [text for field in self.fields for text in field if text not in self._graphql]
        tokens = LONG_TOKEN.findall(UUID.sub(" ", " ".join([*values, *urlsplit(self.url).path.split("/")])))
        return self.streams or "\ufffd" in self.body or any(re.search(r"\d", token) for token in tokens)

    def words(self, form_url: str) -> set[str]:
        """Those of its operation and its path, apart from the folders that it shares with the form."""
        shared = unquote(urlsplit(form_url).path).split("/")
        *folders, last = unquote(urlsplit(self.url).path).rstrip("/").split("/")
        named = [*(folder for folder in folders if folder not in shared), last, self.operation]
        return {word.lower() for word in WORD.findall(" ".join(named))}


def _leaves(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, f"{name}.{key}" if name else str(key))
    else:
        yield name, "" if value is None else str(value)
