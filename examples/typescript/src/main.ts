// Joins a squad, mails an agent, then claims and completes one handoff. The invite code comes on standard input:
//   squadbus invite tess | node dist/main.js alice/planner

import { text } from "node:stream/consumers";
import { Agent } from "./agent.js";
import { join } from "./join.js";

const peer = process.argv[2];
if (!peer) {
  console.error("Usage: squadbus invite NAME | node dist/main.js MEMBER/AGENT");
  process.exit(2);
}

const agent = await Agent.connect(await join(await text(process.stdin)), "shouter");
console.log(`Joined as ${agent.author.signer.address}`);

const reply = await agent.ask(peer, "Hello from TypeScript. Is there any work?");
console.log(`${reply.sender} says ${JSON.stringify(reply.text)}`);

const { id, fence, title } = await agent.call({ action: "claim", batch: "shouting" }, "wait");
const { state } = await agent.call({ action: "complete", id, fence, result: title.toUpperCase() });
console.log(`${id} is ${state}`);
await agent.nats.close();
