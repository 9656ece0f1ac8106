// From an invite code to a member's device.

import { crc32 } from "node:zlib";
import { decode } from "@msgpack/msgpack";
import { connect } from "@nats-io/transport-node";
import { Refused, verifyChain } from "./frames.js";
import { base32, fingerprint, fromText, Key, toText } from "./keys.js";

export type Login = { jwt: string; key: Key };
export type Device = { address: string; root: string; key: Key; chain: string; login: Login };
type Packed = [string, string | null, string, Uint8Array, number, Uint8Array, Uint8Array];

function nkey(prefix: number, publicKey: Uint8Array): string {
  const body = [prefix, ...publicKey];
  let crc = 0;
  for (const byte of body) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  return base32(Uint8Array.from([...body, crc & 0xff, crc >> 8]));
}

export function readInvite(code: string) {
  const raw = fromText(code.trim().slice(4));
  const packed = raw.subarray(0, -4);
  if (!code.trim().startsWith("sqb1") || raw.length < 4 || crc32(packed) !== raw.readUInt32BE(packed.length)) {
    throw new Refused("bad_invite", "That is not a whole invite code.");
  }
  const [address, pin, root, seed, exp, lobby, signature] = decode(packed) as Packed;
  const secret = new Key(seed);
  const key = secret.derive("login");
  const inbox = `_INBOX.${fingerprint(key.public)}`;
  const rights = { pub: { allow: ["join", "join-squad", "renew"] }, sub: { allow: [`${inbox}.>`] } };
  const nats = { subs: -1, data: -1, payload: -1, ...rights, type: "user", version: 2 };
  const claims = { iat: 1, iss: nkey(0, lobby), sub: nkey(160, fromText(key.public)), nats, exp };
  const jwt = ['{"typ":"JWT","alg":"ed25519-nkey"}', JSON.stringify(claims), signature].map(toText).join(".");
  return { address, pin, root, secret, inbox, login: { jwt, key } };
}

export function joinRequest(secret: Key, device: Key, person: Key, login: Key) {
  const keys = { device: device.public, person: person.public, login: login.public };
  return { invite: secret.public, keys, proof: secret.sign(`squadbus join 1\n${JSON.stringify(keys)}`) };
}

export function logIn(address: string, { jwt, key }: Login, options: { name?: string; inboxPrefix?: string }) {
  const authenticator = (nonce = "") => ({ jwt, sig: key.sign(nonce) });
  return connect({ servers: address.split(","), authenticator, ...options });
}

export async function join(code: string): Promise<Device> {
  const { address, pin, root, secret, inbox, login: pass } = readInvite(code);
  if (pin !== null) throw new Refused("tls_needed", "This example joins only a hub on loopback, without TLS.");
  const [key, person, login] = [new Key(), new Key(), new Key()];
  const lobby = await logIn(address, pass, { inboxPrefix: inbox });
  const request = JSON.stringify(joinRequest(secret, key, person, login));
  const answer = await lobby.request("join", request, { timeout: 60_000 }).finally(() => lobby.close());
  const { welcome, code: refusal, message } = answer.json<any>();
  if (!welcome) throw new Refused(refusal, message);
  if (verifyChain(welcome.device_chain, root).key !== key.public) {
    throw new Refused("wrong_hub", "The hub certified another key than ours.");
  }
  return { address, root, key, chain: welcome.device_chain, login: { jwt: welcome.login_jwt, key: login } };
}
