// An agent on the official server, which prints its URL: node a2a_server.mjs 1|0 TRANSPORT
// It streams "Hello world" in four chunks, and sends each file back reversed.
import express from "express";

const [version, transport] = process.argv.slice(2);
const core = await import(`a2a-${version}`);
const sdk = await import(`a2a-${version}/server`);
const routes = await import(`a2a-${version}/server/express`);
const CHUNKS = ["Hel", "lo ", "wor", "ld"];
const reversed = (bytes) => Buffer.from(bytes).reverse().toString("base64");

function executeV1({ taskId, contextId, userMessage }, bus) {
  const ids = { taskId, contextId };
  const add = (artifactId, part, append) =>
    bus.publish(sdk.AgentEvent.artifactUpdate(
      core.TaskArtifactUpdateEvent.fromJSON({ ...ids, append, artifact: { artifactId, parts: [part] } })));
  bus.publish(sdk.AgentEvent.task(core.Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } })));
  CHUNKS.forEach((text, n) => add("answer", { text }, n > 0));
  for (const { content } of userMessage.parts) {
    if (content.$case === "raw") add("file", { raw: reversed(content.value), filename: "back" }, false);
  }
  const status = { state: "TASK_STATE_COMPLETED" };
  bus.publish(sdk.AgentEvent.statusUpdate(core.TaskStatusUpdateEvent.fromJSON({ ...ids, status })));
}

function executeV0({ taskId, contextId, userMessage }, bus) {
  const ids = { taskId, contextId };
  const add = (artifactId, part, append) =>
    bus.publish({ kind: "artifact-update", ...ids, append, artifact: { artifactId, parts: [part] } });
  bus.publish({ kind: "task", id: taskId, contextId, status: { state: "working" } });
  CHUNKS.forEach((text, n) => add("answer", { kind: "text", text }, n > 0));
  for (const { file } of userMessage.parts) {
    if (file) add("file", { kind: "file", file: { bytes: reversed(Buffer.from(file.bytes, "base64")), name: "back" } }, false);
  }
  bus.publish({ kind: "status-update", ...ids, status: { state: "completed" }, final: true });
}

const app = express();
const server = app.listen(0, "127.0.0.1", () => {
  const url = `http://127.0.0.1:${server.address().port}`;
  const modes = ["text/plain"];
  const common = { name: "Greeter", description: "Greets", version: "1", capabilities: { streaming: true }, skills: [], defaultInputModes: modes, defaultOutputModes: modes };
  const card = version === "1"
    ? core.AgentCard.fromJSON({ ...common, supportedInterfaces: [{ url: `${url}/a2a`, protocolBinding: transport, protocolVersion: "1.0" }] })
    : { ...common, url: `${url}/a2a`, preferredTransport: transport, protocolVersion: "0.3.0" };
  const executor = {
    async execute(context, bus) {
      (version === "1" ? executeV1 : executeV0)(context, bus);
      bus.finished();
    },
    async cancelTask() {},
  };
  const requestHandler = new sdk.DefaultRequestHandler(card, new sdk.InMemoryTaskStore(), executor);
  const binding = transport === "JSONRPC" ? routes.jsonRpcHandler : routes.restHandler;
  app.use("/.well-known/agent-card.json", routes.agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/a2a", binding({ requestHandler, userBuilder: routes.UserBuilder.noAuthentication }));
  console.log(url);
});
