"""What to launch, and the record of what is being watched."""

import hashlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated, Any, Literal, get_args

import msgspec

from squadbus.base.errors import Refused
from squadbus.base.process import ProcessId
from squadbus.identity.names import clean_name
from squadbus.vendors.launch import LAUNCH, Posture

VENDORS = tuple(LAUNCH)
POSTURES: tuple[Posture, ...] = get_args(Posture)

DEFAULT_BUDGET_USD = 5.0
STALL_SECONDS = 300.0
PROMPT_BYTES_MAX = 100_000  # One argument of a process holds little more.

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
Argument = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]


class Budget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    usd: Positive | None = None
    tokens: Annotated[int, msgspec.Meta(gt=0)] | None = None


class Spec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """With a vendor, `command` holds extra arguments for its CLI. `Budget()` means no cap, and `None` the default."""

    name: str
    cwd: Argument
    vendor: str | None = None
    command: tuple[Argument, ...] = ()
    model: Argument | None = None
    permissions: Posture | None = None
    prompt: Argument | None = None
    tmux: bool = False
    budget: Budget | None = None
    memory_mb: Positive | None = None
    cpus: Positive = 0.1
    stall_seconds: Positive = STALL_SECONDS


class WatchedProcess(msgspec.Struct, frozen=True):
    """One process under watch. One that was found, not launched, has no `spec`."""

    version: Literal[1]
    id: str
    name: str
    vendor: str | None
    cwd: str
    process: ProcessId
    data_folder: str = ""  # Where its vendor keeps transcripts.
    spec: Spec | None = None
    argv: tuple[str, ...] = ()
    session: str | None = None  # Chosen by us, where the vendor allows it.
    ordered_by: str | None = None
    shell: ProcessId | None = None  # Outlives a launched agent to note its exit status.
    parent: str | None = None  # The launch under which a found process runs, and whose budget it spends.
    vendor_cap_usd: float | None = None  # Where the vendor's CLI was told to stop itself.
    lacks: tuple[str, ...] = ()  # In a folder that is not connected: "hooks", and for some vendors "tools".

    @property
    def is_headless(self) -> bool:
        return bool(self.spec and not self.spec.tmux)


def settle(wanted: object) -> Spec:
    """Check a spec, or its JSON form, and fill in the defaults."""
    try:
        spec = msgspec.convert(msgspec.to_builtins(wanted), Spec)
    except msgspec.ValidationError as error:
        raise Refused("bad_launch", f"The launch is not valid: {error}") from None
    if spec.vendor:
        _check_vendor_launch(spec)
    elif not spec.command:
        raise Refused("bad_launch", "Name a --vendor, or give a command after `--`.")
    elif (program := PurePath(spec.command[0]).name) in VENDORS:
        raise Refused("bad_launch", f"Launch it with --vendor {program}, so that its model and posture are on record.")
    elif spec.prompt:
        raise Refused("bad_launch", "--prompt is for a vendor's CLI. Put it among the command's own arguments.")
    if spec.permissions == "ask" and not spec.tmux:
        raise Refused("would_wait", "Nobody can answer a headless agent. Add --tmux, or choose deny or allow.")
    return msgspec.structs.replace(
        spec,
        name=clean_name(spec.name, "agent name"),
        budget=spec.budget or Budget(usd=DEFAULT_BUDGET_USD),
        memory_mb=spec.memory_mb or (512 if spec.vendor else 64),
    )


def _check_vendor_launch(spec: Spec) -> None:
    if spec.vendor not in VENDORS:
        raise Refused("bad_launch", f"The supervisor launches {', '.join(VENDORS)}. Give any other as a command.")
    if not spec.model or not spec.permissions:
        raise Refused("bad_launch", f"Give {spec.vendor} a --model and --permissions: neither is left to a default.")
    if not spec.tmux and not (spec.prompt or "").strip():
        raise Refused("bad_launch", "A headless agent needs a --prompt.")
    if len((spec.prompt or "").encode()) > PROMPT_BYTES_MAX:
        raise Refused("too_large", f"The prompt is over {PROMPT_BYTES_MAX} bytes. Have it point to a file instead.")


def digests(argv: Sequence[str], prompt: str | None) -> dict[str, str | None]:
    """A prompt or an argument can hold a secret, so the squad gets only their digests."""
    return {
        "program": argv[0],
        "argv_sha256": hashlib.sha256(msgspec.json.encode(tuple(argv))).hexdigest(),
        "instructions_sha256": prompt and hashlib.sha256(prompt.encode()).hexdigest(),
    }


def public_record(record: WatchedProcess) -> dict[str, Any]:
    """What the squad may read."""
    assert record.spec
    shown = msgspec.to_builtins(record.spec)
    prompt, _ = shown.pop("prompt"), shown.pop("command")
    return dict(
        shown,
        version=1,
        id=record.id,
        **digests(record.argv, prompt),
        process=msgspec.to_builtins(record.process),
        ordered_by=record.ordered_by,
    )
