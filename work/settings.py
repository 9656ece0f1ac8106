"""How a run is set up: `.squadbus/work.toml` in the person's checkout, under the command's options."""

import shlex
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from squadbus.base.errors import Refused
from squadbus.identity.names import clean_name
from squadbus.work.acp.kinds import AgentKind, parse_agent, parse_command

SETTINGS_PATH = ".squadbus/work.toml"
MOST_WORKERS = 64

Positive = Annotated[float, Field(gt=0, le=1e6)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, allow_inf_nan=False)

    version: Literal[1] = 1
    file: str | None = None
    batch: str | None = None
    agents: list[str] = []
    acp: list[str] = []
    review: str | None = None
    setup: str | None = None
    check: str | None = None
    allow: list[str] = []
    permissions: Literal["ask", "allow"] = "ask"
    remote: str | None = None
    budget: Positive = 20
    rounds: Annotated[int, Field(ge=1, le=20)] = 3
    turn_minutes: Positive = 60
    command_minutes: Positive = 30
    uncounted_turns: Annotated[int, Field(ge=1)] = 100
    uncounted_hours: Positive = 8

    @field_validator("agents", "acp", "allow", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("batch")
    @classmethod
    def _batch_name(cls, batch: str | None) -> str | None:
        """A linked squad's batch is written BATCH@SQUAD."""
        return batch and "@".join(clean_name(part, "batch name") for part in batch.split("@", 1))

    @model_validator(mode="after")
    def _agents_are_known(self) -> Self:
        if len(self.workers) > MOST_WORKERS:
            raise ValueError(f"one run may have {MOST_WORKERS} workers")
        _ = self.reviewer, [shlex.split(command) for command in self.allow]
        return self

    @property
    def workers(self) -> list[AgentKind]:
        return [*(kind for text in self.agents for kind in parse_agent(text)), *map(parse_command, self.acp)]

    @property
    def reviewer(self) -> AgentKind | None:
        """A vendor, or any agent's command if it has more than one word."""
        if not self.review:
            return None
        return parse_command(self.review) if " " in self.review else parse_agent(self.review)[0]


def load_settings(checkout: Path, options: Mapping[str, Any]) -> Settings:
    """An option that was given replaces the file's value. Either kind of agent replaces both of the file's lists."""
    written = _read(checkout / SETTINGS_PATH)
    _validate(written, f"{checkout / SETTINGS_PATH}: ")
    if "file" in written:
        written["file"] = str(checkout / written["file"])
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if given.keys() & {"agents", "acp"}:
        written |= {"agents": [], "acp": []}
    return _validate(written | given, "")


def _read(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise Refused("bad_settings", f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refused("bad_settings", f"{path} is not valid TOML: {error}.") from None
    return {name.replace("-", "_"): value for name, value in written.items()}


def _validate(values: Mapping[str, Any], where: str) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        name, cause = str(first["loc"][0]) if first["loc"] else "", first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            known = get_close_matches(name, Settings.model_fields, 1) or list(Settings.model_fields)
            cause = f"there is no such setting; use {', '.join(known)}"
        text = f"{where}`{name}`: {cause}" if name else f"{where}{cause}"
        raise Refused("bad_settings", f"{text if where else text[0].upper() + text[1:]}.") from None
