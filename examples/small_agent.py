"""An agent that works for ever. Give it some: squadbus handoff offer Count --text "one two" --batch counting"""

import asyncio

import squadbus


async def main() -> None:
    async with squadbus.connect("counter") as agent:
        while True:
            async with await agent.claim(batch="counting", wait=float("inf")) as claim:
                await claim.complete(f"{len(claim.text.split())} words")


asyncio.run(main())
