// Streams one task through the official client: node a2a_client.mjs 1|0 URL TOKEN TEXT [TRANSPORT]
const [version, url, token, text, transport = "JSONRPC"] = process.argv.slice(2);
const core = await import(`a2a-${version}`);
const sdk = await import(`a2a-${version}/client`);
const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

function fetchImpl(input, init = {}) {
  const headers = new Headers(init.headers);
  headers.set("Authorization", `Bearer ${token}`);
  headers.set("traceparent", traceparent);
  return fetch(input, { ...init, headers, redirect: "error" });
}

const cardResolver = new sdk.DefaultAgentCardResolver({ fetchImpl });
const Transport = transport === "JSONRPC" ? sdk.JsonRpcTransportFactory : sdk.RestTransportFactory;
const client = await new sdk.ClientFactory({ cardResolver, transports: [new Transport({ fetchImpl })] }).createFromUrl(url);
const messageId = crypto.randomUUID();

if (version === "1") {
  const keyOf = async (kid, jku) => (await (await fetch(jku)).json()).keys.find((key) => key.kid === kid);
  await core.verifyAgentCardSignature(keyOf)(await cardResolver.resolve(url));
  const request = core.SendMessageRequest.fromJSON({ message: { messageId, role: "ROLE_USER", parts: [{ text }] } });
  for await (const event of client.sendMessageStream(request)) {
    console.log(JSON.stringify(core.StreamResponse.toJSON(event)));
  }
} else {
  const message = { kind: "message", messageId, role: "user", parts: [{ kind: "text", text }] };
  for await (const event of client.sendMessageStream({ message })) console.log(JSON.stringify(event));
}
