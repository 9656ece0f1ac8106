"""A planner on the OpenAI Agents SDK hands work to a writer on LangGraph. Each reaches the squad over MCP.

    pip install openai-agents langchain langchain-openai
    OPENAI_API_KEY=... python examples/frameworks.py MODEL

Any server with the Chat Completions API will do: name it in OPENAI_BASE_URL.
"""

import asyncio
import os
import sys

from agents import Agent, Runner, set_default_openai_api, set_tracing_disabled
from agents.mcp import MCPServerStdio
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from mcp import Client, StdioServerParameters

PLANNER = "You are the planner. Offer `writer` a handoff for a slogan for a bus, wait for the result, and repeat it."
WRITER = "You are the writer. Wait for work, claim it, do it, and finish it with your text as the result."


def squadbus_as(name: str) -> dict:
    return {"command": "squadbus", "args": ["mcp", "--as", name], "env": dict(os.environ)}


async def plan(model: str) -> str:
    set_default_openai_api("chat_completions")
    set_tracing_disabled(True)
    async with MCPServerStdio(squadbus_as("planner"), client_session_timeout_seconds=60) as squad:
        planner = Agent(name="planner", instructions=PLANNER, model=model, mcp_servers=[squad])
        return (await Runner.run(planner, "Begin.")).final_output


async def write(model: str, squad: Client) -> None:
    def as_langchain_tool(tool) -> StructuredTool:
        async def call(**arguments) -> str:
            return (await squad.call_tool(tool.name, arguments)).content[0].text

        return StructuredTool(
            name=tool.name, description=tool.description, args_schema=tool.input_schema, coroutine=call
        )

    tools = [as_langchain_tool(tool) for tool in (await squad.list_tools()).tools]
    graph = create_agent(ChatOpenAI(model=model), tools, system_prompt=WRITER)
    await graph.ainvoke({"messages": [("user", "Begin.")]})


async def main(model: str) -> None:
    # The writer joins first, so that its name is there to offer work to.
    async with Client(StdioServerParameters(**squadbus_as("writer"))) as squad:
        slogan, _ = await asyncio.gather(plan(model), write(model, squad))
    print(slogan)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
