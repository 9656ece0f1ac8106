"""Each vendor's command line: how to write one, and how to recognise one."""

from collections.abc import Sequence
from pathlib import PurePath

from squadbus.base.errors import Refused
from squadbus.supervisor.launch import VENDORS, Spec, Vendor

POSTURE_FLAGS = {
    "claude": {
        "ask": "--permission-mode manual",
        "deny": "--permission-mode dontAsk",
        "allow": "--permission-mode bypassPermissions",
    },
    "codex": {
        "ask": "--sandbox read-only -c approval_policy=on-request",
        "deny": "--sandbox read-only -c approval_policy=never",
        "allow": "--dangerously-bypass-approvals-and-sandbox",
    },
    "gemini": {"ask": "--approval-mode default", "deny": "--approval-mode default", "allow": "--approval-mode yolo"},
    "opencode": {"ask": "", "deny": "", "allow": "--auto"},
}
HEADLESS_FLAGS = {
    "claude": "--print --output-format stream-json --verbose",
    "codex": "exec --json --skip-git-repo-check",
    "gemini": "--output-format stream-json",
    "opencode": "run --format json --print-logs --log-level ERROR",
}
# Commands that serve or administer, and are not themselves an agent at work.
HELPER_COMMANDS = frozenset(
    {"app-server", "exec-server", "remote-control", "daemon", "gateway", "mcp", "mcp-server", "login", "auth"}
    | {"agents", "attach", "doctor", "install", "update", "upgrade", "queue", "sandbox", "--version", "--help"}
)
SCRIPT_RUNNERS = ("node", "nodejs", "bun")


def command_line(spec: Spec, session: str) -> tuple[list[str], dict[str, str]]:
    """The arguments, and what to add to the environment."""
    vendor, posture = spec.vendor, spec.permissions
    if vendor is None or posture is None:
        terms = {"SQUADBUS_MODEL": spec.model, "SQUADBUS_PERMISSIONS": posture}
        return list(spec.command), {name: value for name, value in terms.items() if value}
    if (vendor, posture, spec.tmux) == ("gemini", "deny", True):
        raise Refused("bad_launch", "In a terminal, Gemini CLI cannot deny without asking. Choose ask, or go headless.")
    argv = [vendor, *([] if spec.tmux else HEADLESS_FLAGS[vendor].split())]
    argv += [f"--model={spec.model}", *POSTURE_FLAGS[vendor][posture].split()]
    if vendor in ("claude", "gemini"):
        argv += ["--session-id", session]
    elif vendor == "codex" and spec.tmux:
        argv += ["--no-daemon"]  # Otherwise a shared process does the work, and outlives `stop`.
    elif vendor == "opencode" and not spec.tmux:
        argv += ["--title", session_title(session)]
    argv += spec.command
    if spec.prompt:
        flag = {("gemini", False): "--prompt", ("gemini", True): "--prompt-interactive", ("opencode", True): "--prompt"}
        argv += [f"{flag[vendor, spec.tmux]}={spec.prompt}"] if (vendor, spec.tmux) in flag else ["--", spec.prompt]
    if vendor == "opencode" and posture != "allow":  # Left alone, it allows everything.
        return argv, {"OPENCODE_PERMISSION": f'{{"bash":"{posture}","edit":"{posture}","webfetch":"{posture}"}}'}
    return argv, {}


def session_title(session: str) -> str:
    return f"squadbus {session}"


def recognise(argv: Sequence[str]) -> Vendor | None:
    """The vendor whose agent this command line runs, if any."""
    if argv and PurePath(argv[0]).name in SCRIPT_RUNNERS:
        script = next((index for index, word in enumerate(argv) if index and not word.startswith("-")), len(argv))
        argv = argv[script:]
    if not argv or HELPER_COMMANDS.intersection(argv[1:2]):
        return None
    program = PurePath(argv[0])
    if "/@anthropic-ai/claude-code/cli" in argv[0] or program.parent.parts[-2:] == ("claude", "versions"):
        return "claude"
    name = program.name.lstrip(".").removesuffix(".js").removesuffix(".exe")
    return next((vendor for vendor in VENDORS if vendor == name), None)
