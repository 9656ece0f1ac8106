// Connects by OAuth with the official client, pasting CODE as a person would: node mcp_client.mjs URL CODE
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const [url, code] = process.argv.slice(2);
const kept = {};
const redirectUrl = "https://app.example/callback";
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "A hosted app", redirect_uris: [redirectUrl], grant_types: ["authorization_code", "refresh_token"] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => { kept.client = client; },
  tokens: () => kept.tokens,
  saveTokens: (tokens) => { kept.tokens = tokens; },
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => { kept.verifier = verifier; },
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (state) => { kept.discovery = state; },
  async redirectToAuthorization(address) {
    const page = await fetch(address);
    const answer = await fetch(page.url, { method: "POST", body: new URLSearchParams({ code }), redirect: "manual" });
    kept.callback = new URL(answer.headers.get("location")).searchParams;
  },
};

const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const client = new Client({ name: "test", version: "1" });
const first = transport();
await client.connect(first).catch((error) => { if (!(error instanceof UnauthorizedError)) throw error; });
await first.finishAuth(kept.callback);
await client.connect(transport());
console.log(JSON.stringify(await client.callTool({ name: "status", arguments: {} })));
await client.close();
