"""The `squadbus` command. It imports a command's module only to run it, so that each starts quickly."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

from squadbus.base.errors import SquadbusError, Unreachable
from squadbus.base.quick_start import import_nats_core

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

REFUSED, UNKNOWN, INTERRUPTED = 1, 3, 130  # exit statuses; click gives 2 for wrong usage
COMPLETING = "_SQUADBUS_COMPLETE"  # set by the shell's script
_SANDBOXED = (
    "This runs in Codex's sandbox, which has no network, so the hub cannot be reached. "
    "Use the squadbus MCP tools, or run it outside the sandbox."
)

# heading -> command -> (its module in this package, one line for the list)
COMMANDS = {
    "Start here": {
        "demo": ("demo", "Watch a throw-away squad at work"),
        "work": ("work", "Have agents work through a backlog to merged code"),
        "needs": ("needs", "List what is waiting for you"),
        "watch": ("watch", "Open the live view"),
        "report": ("report", "Sum up what merged, what is stuck and what it cost"),
        "pause": ("pauses", "Stop an agent, a member, a batch or the squad"),
        "resume": ("pauses", "Lift a pause"),
    },
    "While you are away": {
        "notify": ("notify", "Choose where you are told that you are needed"),
        "web": ("web", "Serve the web page, and pair a phone with it"),
        "away": ("away", "Answer agents' permission prompts from afar"),
    },
    "Agents": {
        "connect": ("vendors", "Put a coding agent that you run by hand on the bus"),
        "disconnect": ("vendors", "Undo that"),
        "senders": ("vendors", "Choose whose mail and work may reach your agents"),
        "who": ("roster", "List people and agents"),
        "logs": ("logs", "Show what one of your agents said and did"),
        "retire": ("roster", "Take an agent off the roster"),
        "supervise": ("supervise", "Launch agents and watch their processes"),
        "mcp": ("mcp", "Serve the squad's tools to an MCP client"),
        "a2a": ("a2a", "Publish agents over A2A, or bring one in"),
        "gateway": ("gateway", "Serve MCP over HTTP, and manage tokens"),
    },
    "Mail": {
        "send": ("mail", "Send to a person, an agent or a #channel"),
        "ask": ("mail", "Send, and wait for the reply"),
        "inbox": ("mail", "Read unread mail"),
        "channel": ("mail", "Join, leave and list channels"),
        "delivery": ("history", "Say whether a message was stored, shown and answered"),
        "attachment": ("attachments", "Save a file that came with mail or work"),
    },
    "Work": {
        "status": ("status", "Show what you own, what is next and what is paused"),
        "handoff": ("handoffs", "Offer, claim and finish work"),
        "batch": ("governance", "Offer and follow many handoffs together"),
        "dispatch": ("governance", "Send a batch's next handoff to a worker"),
        "approval": ("governance", "Ask for, give or deny permission for one exact action"),
        "reservation": ("governance", "Lock resources and paths"),
        "policy": ("governance", "Limit what a member may take on"),
        "run": ("run", "Run a bounded task, or a browser job"),
        "change": ("change", "Review, merge and promote commits"),
    },
    "People": {
        "invite": ("members", "Make a code that admits one device"),
        "join": ("members", "Join a squad with a code"),
        "squad": ("squads", "Hold several squads, and choose one for a repository"),
        "grant": ("members", "Give a member a role"),
        "revoke": ("members", "Remove a member"),
        "keys": ("keys", "Rotate and revoke keys"),
        "link": ("links", "Link to another squad"),
    },
    "History": {
        "history": ("history", "List, search and follow what happened"),
        "why": ("history", "Trace an agent, a handoff, a commit or a file back to a person"),
        "replay": ("replay", "Play history in order"),
        "verify": ("verify", "Check every signature and decision"),
        "export": ("verify", "Write history to a file that verifies offline"),
        "redact": ("verify", "Erase a pasted secret"),
    },
    "The hub": {
        "up": ("up", "Start this home's hub"),
        "down": ("up", "Stop it"),
        "doctor": ("doctor", "Say what is wrong, and how to mend it"),
        "hub": ("hub", "Run the hub as a service, in containers or on a cluster"),
        "backup": ("backup", "Copy a running squad to a file"),
        "restore": ("backup", "Bring a squad back from a backup"),
        "retention": ("backup", "Let old mail expire"),
        "storage": ("storage", "See who stores what, and clear a flood"),
        "repair": ("repair", "Say what a damaged disk lost, and carry on"),
    },
    "Help": {
        "help": ("help", "Explain a command"),
        "completion": ("help", "Print the script that lets your shell complete commands and names"),
    },
}
_MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            from difflib import get_close_matches

            hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(cmd_name, _MODULES, 1))
            raise click.UsageError(f"No such command {cmd_name!r}.{hint}", ctx)
        if cmd_name != "mcp":  # It must list its tools before it has time for this.
            import_nats_core()
        command: click.Command = getattr(import_module(f"squadbus.cli.{_MODULES[cmd_name]}"), cmd_name)
        if COMPLETING in os.environ:
            import_module("squadbus.cli.help").complete_names(command, cmd_name)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """From the table, since click would import every command to learn its summary."""
        from click.shell_completion import CompletionItem

        summaries = {name: summary for section in COMMANDS.values() for name, (_, summary) in section.items()}
        return [
            CompletionItem(name, help=summary) for name, summary in summaries.items() if name.startswith(incomplete)
        ]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(11), summary) for name, (_, summary) in section.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="squadbus", prog_name="squadbus")
def squadbus() -> None:
    """One squad of agents, from any vendor, on any machine.

    Every command takes --json, and --as AGENT to act as an agent and not as you.
    """


def main() -> None:
    try:
        sys.exit(squadbus.main(prog_name="squadbus", standalone_mode=False))
    except SquadbusError as error:
        if isinstance(error, Unreachable) and _is_in_codex_sandbox():
            _fail("sandboxed", _SANDBOXED, UNKNOWN)
        _fail(error.code, error.message, UNKNOWN if isinstance(error, Unreachable) else REFUSED)
    except click.ClickException as error:
        if "--json" not in sys.argv:
            error.show()
            sys.exit(error.exit_code)
        _fail("usage", error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        os._exit(REFUSED)
    except OSError as error:
        _fail("system_error", f"{error}. {_SANDBOXED}" if _is_in_codex_sandbox() else str(error), REFUSED)


def _is_in_codex_sandbox() -> bool:
    return bool(os.environ.get("CODEX_SANDBOX_NETWORK_DISABLED"))


def _fail(code: str, message: str, status: int) -> None:
    from squadbus.base.text import printable
    from squadbus.cli.output import print_json

    if "--json" in sys.argv:
        print_json({"code": code, "message": printable(message)})
    else:
        click.echo(f"{click.style('squadbus:', fg='red', bold=True)} {printable(message)} [{code}]", err=True)
    sys.exit(status)
