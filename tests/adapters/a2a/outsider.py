"""An outside agent, on the A2A SDK's own server. The last word that it is sent decides what it does."""

import asyncio
from contextlib import asynccontextmanager

from a2a import types
from a2a.helpers import get_raw_parts, new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.routing import Router

from squadbus.adapters.gateway.listener import Listener
from tests.squad import unique


class Outsider(AgentExecutor):
    def __init__(self):
        self.heard, self.contexts, self.cancelled, self.authorizations = [], [], [], set()
        self.go_on, self.go_on_at_last = asyncio.Event(), asyncio.Event()

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        self.heard.append(text)
        self.contexts.append(context.context_id)
        self.authorizations.add(context.call_context.state["headers"].get("authorization"))
        word = text.split()[-1]
        if word == "briefly":
            await event_queue.enqueue_event(new_text_message("Brief", context_id=context.context_id))
            return
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if word == "ask":
            await task.requires_input(task.new_agent_message([types.Part(text="Which one?")]))
        elif word == "fail":
            await task.failed(task.new_agent_message([types.Part(text="No can do")]))
        else:
            await task.start_work()
            if word == "slowly":
                await self.go_on.wait()
            elif word == "slowest":
                await self.go_on_at_last.wait()
            files = [types.Part(raw=raw[::-1], filename="back") for raw in get_raw_parts(context.message.parts)]
            said = "x" * 600_000 if word == "lengthily" else word.upper()
            await task.add_artifact([types.Part(text=said), new_data_part({"words": len(text.split())}), *files])
            await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def outsider(points_to=None, address="127.0.0.1:0"):
    listener, agent = Listener(address), Outsider()
    agent.url, agent.name = listener.url, unique("Outside Agent ")
    interface = types.AgentInterface(url=points_to or listener.url, protocol_binding="JSONRPC", protocol_version="1.0")
    card = types.AgentCard(
        name=agent.name,
        description="Shouts",
        version="1",
        supported_interfaces=[interface],
        capabilities=types.AgentCapabilities(),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[types.AgentSkill(id="deploy", name="deploy", description="Deploys", tags=["deploy"])],
    )
    handler = DefaultRequestHandler(agent_executor=agent, task_store=InMemoryTaskStore(), agent_card=card)
    async with listener.serving(Router([*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])):
        try:
            yield agent
        finally:
            agent.go_on.set()
            agent.go_on_at_last.set()
            await handler.aclose()
