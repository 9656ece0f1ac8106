"""Whether this process was started from inside a connected agent."""

import os
from pathlib import Path

import psutil

from squadbus.adapters.records import AgentRecord, load_records
from squadbus.base.errors import Refused
from squadbus.base.process import ProcessId

_SESSION_VARIABLES = ("CLAUDE_CODE_SESSION_ID", "CODEX_SESSION_ID", "CODEX_THREAD_ID", "OPENCODE_SESSION_ID")


def enclosing_agent(home: Path) -> AgentRecord | None:
    """The process tree decides. Variables only choose among one process's agents, or catch a job that detached."""
    records = load_records(home)
    sessions = {os.environ.get(variable) for variable in _SESSION_VARIABLES} - {None, ""}
    for ancestor in psutil.Process().parents():
        housed = [record for record in records if record.housing.host.pid == ancestor.pid]
        housed = [record for record in housed if record.housing.host.is_same(ProcessId.of(ancestor))]
        if any(len(housed) > 1 or record.housing.is_shared for record in housed):
            # Only an agent that is running a tool can have started this command, and a paused one cannot disown it.
            named = [record for record in housed if record.tool and (record.session in sessions or not sessions)]
            if len(named) != 1 or any(record.paused and record.tool for record in housed if record not in named):
                raise Refused(
                    "inside_agent",
                    "This command was started by a process that serves several sessions, and squadbus cannot tell "
                    "which. Use the squadbus MCP tools instead.",
                )
            housed = named
        if housed:
            return housed[0]
    return next((record for record in records if record.session in sessions), None)
