"""Whether this process was started from inside a connected agent."""

import os
from collections.abc import Sequence

import psutil

from squadbus.base.errors import Refused
from squadbus.base.process import ProcessId
from squadbus.vendors.hooks import HOOKS
from squadbus.vendors.records import AgentRecord


def enclosing_agent(records: Sequence[AgentRecord], ancestors: Sequence[psutil.Process]) -> AgentRecord | None:
    """The process tree decides. Variables only choose among one process's agents, or catch a job that detached."""
    variables = {HOOKS[vendor].session_variable for vendor in {record.vendor for record in records} & HOOKS.keys()}
    sessions = {os.environ.get(name) for name in variables if name} - {None, ""}
    for ancestor in ancestors:
        hosted = [record for record in records if record.hosting.host.pid == ancestor.pid]
        hosted = [record for record in hosted if record.hosting.host.is_same(ProcessId.of(ancestor))]
        if any(len(hosted) > 1 or record.hosting.is_shared for record in hosted):
            # Only an agent that is running a tool can have started this command, and a paused one cannot disown it.
            named = [record for record in hosted if record.tool and (sessions & _ids(record) or not sessions)]
            if len(named) != 1 or any(record.paused and record.tool for record in hosted if record not in named):
                raise Refused(
                    "inside_agent",
                    "This command was started by a process that serves several sessions, and squadbus cannot tell "
                    "which. Use the squadbus MCP tools instead.",
                )
            hosted = named
        if hosted:
            return hosted[0]
    return next((record for record in records if sessions & _ids(record)), None)


def _ids(record: AgentRecord) -> set[str]:
    return {record.session, *record.sessions}
