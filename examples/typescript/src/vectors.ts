// Checks this implementation against the published vectors: node dist/vectors.js ../../schemas/vectors.json

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Author, certify, open } from "./frames.js";
import { joinRequest, readInvite } from "./join.js";
import { fingerprint, fromText, Key } from "./keys.js";

const { keys, chains, joining, frames, refused } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const key = (name: string) => new Key(fromText(keys[name].seed));
const root = keys.root.public;

for (const name in keys) {
  assert.deepEqual([key(name).public, fingerprint(key(name).public)], [keys[name].public, keys[name].id]);
}
assert.equal(`${chains.device} ${certify(key("device"), "agent", "coder", keys.agent.public)}`, chains.agent);

const invite = readInvite(joining.code);
assert.deepEqual([invite.root, invite.inbox, invite.login.jwt], [root, joining.lobby_inbox, joining.lobby_jwt]);
assert.deepEqual(joinRequest(invite.secret, key("device"), key("person"), key("login")), joining.request);

for (const { subject, sender, ids, wire } of frames) {
  const { signer, tag, items } = open(wire, subject, root);
  assert.deepEqual([signer.address, items.map(({ n }) => `${tag}-${n}`)], [sender, ids]);
  const { session, time } = JSON.parse(wire)[1];
  assert.equal(new Author(key(signer.role), chains[signer.role], root, session).seal(subject, items, time), wire);
}
for (const { why, code, subject, wire } of refused) assert.throws(() => open(wire, subject, root), { code }, why);
console.log(`${frames.length} frames match, and ${refused.length} are refused`);
