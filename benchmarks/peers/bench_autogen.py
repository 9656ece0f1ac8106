# AutoGen distributed runtime: caller -> gRPC host -> echo agent and back (3 processes).
# Usage: bench_autogen.py
import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

import uvloop
from autogen_core import AgentId, MessageContext, RoutedAgent, message_handler, try_get_known_serializers_for_type
from autogen_ext.runtimes.grpc import GrpcWorkerAgentRuntime, GrpcWorkerAgentRuntimeHost

from benchmarks.measure import HOST, PAYLOAD, measure, sandbox, shared_port, wait_file

PORT = shared_port()


@dataclass
class Text:
    body: str


class Echo(RoutedAgent):
    @message_handler
    async def on_text(self, message: Text, ctx: MessageContext) -> Text:
        return Text(message.body)


async def runtime(name):
    rt = GrpcWorkerAgentRuntime(host_address=f"{HOST}:{PORT}")
    rt.add_message_serializer(try_get_known_serializers_for_type(Text))
    await rt.start()
    await Echo.register(rt, name, lambda: Echo(name))
    return rt


async def host():
    server = GrpcWorkerAgentRuntimeHost(address=f"{HOST}:{PORT}")
    server.start()
    await asyncio.sleep(600)


async def worker():
    await runtime("echo")
    Path("ready").touch()
    await asyncio.sleep(600)


async def drive():
    rt = await runtime("caller")

    async def op():
        return (await rt.send_message(Text(PAYLOAD), AgentId("echo", "1"), sender=AgentId("caller", "1"))).body

    await measure(op, "autogen grpc", ["autogen-ext", "grpcio"])
    await rt.stop()


if sys.argv[1:]:
    uvloop.run({"host": host, "worker": worker}[sys.argv[1]]())
else:
    with sandbox() as (tmp, spawn):
        spawn(sys.executable, __file__, "host", port=PORT)
        spawn(sys.executable, __file__, "worker")
        wait_file(f"{tmp}/ready")
        uvloop.run(drive())
