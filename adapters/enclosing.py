"""Whether this process was started from inside a connected agent."""

import os
from collections.abc import Sequence

import psutil

from squadbus.base.errors import Refused
from squadbus.base.process import ProcessId
from squadbus.vendors.launch import LAUNCH
from squadbus.vendors.records import AgentRecord


def enclosing_agent(records: Sequence[AgentRecord], ancestors: Sequence[psutil.Process]) -> AgentRecord | None:
    """The process tree decides. Variables only choose among one process's agents, or catch a job that detached."""
    sessions = {os.environ.get(name) for launch in LAUNCH.values() for name in launch.session_variables} - {None, ""}
    for ancestor in ancestors:
        hosted = [record for record in records if record.housing.host.pid == ancestor.pid]
        hosted = [record for record in hosted if record.housing.host.is_same(ProcessId.of(ancestor))]
        if any(len(hosted) > 1 or record.housing.is_shared for record in hosted):
            # Only an agent that is running a tool can have started this command, and a paused one cannot disown it.
            named = [record for record in hosted if record.tool and (record.session in sessions or not sessions)]
            if len(named) != 1 or any(record.paused and record.tool for record in hosted if record not in named):
                raise Refused(
                    "inside_agent",
                    "This command was started by a process that serves several sessions, and squadbus cannot tell "
                    "which. Use the squadbus MCP tools instead.",
                )
            hosted = named
        if hosted:
            return hosted[0]
    # Any variable will do here, so that a vendor needs no `launch` part for its agents to be known.
    values = set(os.environ.values()) - {""}
    return next((record for record in records if record.session in values), None)
