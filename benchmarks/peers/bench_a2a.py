# A2A JSON-RPC round trip, client and uvicorn server in separate processes.
# Usage: bench_a2a.py message|memory|sqlite|sqlite-wal [shared]
#   message: bare Message reply (no task). Others: Task submitted -> completed, in that task store.
#   One HTTP client per request in flight, or with `shared` a single httpx pool for all 64.
import sys

import uvloop
from a2a import types as T
from a2a.helpers import get_message_text, new_task_from_user_message, new_text_message

from benchmarks.measure import HOST, PAYLOAD, measure, sandbox, shared_port

PORT = shared_port()
CARD = T.AgentCard(
    name="echo",
    description="echo",
    version="1",
    capabilities=T.AgentCapabilities(streaming=False),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[T.AgentSkill(id="echo", name="echo", description="echo", tags=["echo"])],
    supported_interfaces=[
        T.AgentInterface(url=f"http://{HOST}:{PORT}/", protocol_binding="JSONRPC", protocol_version="1.0")
    ],
)


def serve(mode):
    import uvicorn
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_jsonrpc_routes
    from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskUpdater
    from sqlalchemy import event
    from sqlalchemy.ext.asyncio import create_async_engine
    from starlette.applications import Starlette

    class Echo(AgentExecutor):
        async def execute(self, context, event_queue):
            reply = new_text_message(context.get_user_input())
            if mode == "message":
                return await event_queue.enqueue_event(reply)
            task = new_task_from_user_message(context.message)
            await event_queue.enqueue_event(task)
            return await TaskUpdater(event_queue, task.id, task.context_id).complete(reply)

        async def cancel(self, context, event_queue):
            pass

    store = InMemoryTaskStore()
    if mode.startswith("sqlite"):
        engine = create_async_engine("sqlite+aiosqlite:///tasks.db", connect_args={"timeout": 30})
        if mode == "sqlite-wal":

            @event.listens_for(engine.sync_engine, "connect")
            def _(conn, _record):
                conn.execute("PRAGMA journal_mode=WAL")
                conn.execute("PRAGMA synchronous=FULL")

        store = DatabaseTaskStore(engine)
    handler = DefaultRequestHandler(agent_executor=Echo(), task_store=store, agent_card=CARD)
    uvicorn.run(
        Starlette(routes=create_jsonrpc_routes(handler, "/")),
        host=HOST,
        port=PORT,
        loop="uvloop",
        http="httptools",
        log_level="error",
        access_log=False,
        timeout_keep_alive=120,
    )


async def drive(mode, shared):
    import httpx
    from a2a.client import ClientConfig, ClientFactory

    def client():
        http = httpx.AsyncClient(
            timeout=60,
            trust_env=False,
            verify=False,  # plain HTTP: skip loading CAs
            limits=httpx.Limits(max_keepalive_connections=64, keepalive_expiry=100),
        )
        return ClientFactory(ClientConfig(httpx_client=http, streaming=False)).create(CARD)

    free = [client()] * 64 if shared else [client() for _ in range(64)]

    async def op():
        c = free.pop()
        request = T.SendMessageRequest(message=new_text_message(PAYLOAD, role=T.Role.ROLE_USER))
        *_, r = [response async for response in c.send_message(request)]
        free.append(c)
        if mode == "message":
            return get_message_text(r.message)
        assert r.task.status.state == T.TaskState.TASK_STATE_COMPLETED
        return get_message_text(r.task.status.message)

    await measure(op, f"a2a {mode}" + " shared-pool" * shared, ["a2a-sdk", "uvicorn", "httpx"])


if sys.argv[1] == "serve":
    serve(sys.argv[2])
else:
    with sandbox() as (tmp, spawn):
        spawn(sys.executable, __file__, "serve", sys.argv[1], port=PORT)
        uvloop.run(drive(sys.argv[1], "shared" in sys.argv))
