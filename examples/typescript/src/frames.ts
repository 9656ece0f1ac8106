// Certificate chains, and signing and checking frames.

import { createHash } from "node:crypto";
import { fingerprint, isSigned, type Key } from "./keys.js";

const FRAME = "squadbus frame 1\n";
const CERTIFICATE = "squadbus certificate 1\n";
const ISSUED_BY: Record<string, string> = { hub: "root", person: "hub", device: "hub", agent: "device" };
const FIELDS = ["v", "squad", "to_squad", "sender", "chain", "to", "time", "session", "items", "on_behalf_of"];

export class Refused extends Error {
  constructor(readonly code: string, message: string) {
    super(`${message} [${code}]`);
  }
}

export type Signer = { role: string; key: string; address: string; memberId: string };
export type Item<Body> = { n: number; body: Body };
export type Opened<Body> = { signer: Signer; tag: string; items: Item<Body>[] };

export function certify(issuer: Key, role: string, name: string, publicKey: string): string {
  const signed = `${role}:${name}:${publicKey}`;
  return `${signed}:${issuer.sign(CERTIFICATE + signed)}`;
}

const squadId = (root: string) => fingerprint(root.split(".")[0]);

// Only the present root key is believed here, so mail from before a rotation is refused.
export function verifyChain(chain: string, root: string): Signer {
  let signer: Signer = { role: "root", key: root.slice(-43), address: "hub", memberId: "hub" };
  for (const certificate of chain.split(" ")) {
    const parts = /^(([a-z]+):([a-z0-9_-]+)(?:\.([a-z2-7]{10}))?:([\w-]{43})):([\w-]{86})$/.exec(certificate);
    const [, signed, role, name, memberId, key, signature] = parts ?? [];
    const fits = parts && ISSUED_BY[role] === signer.role && (signer.role === "hub") === (memberId !== undefined);
    if (!fits || !isSigned(signer.key, CERTIFICATE + signed, signature)) {
      throw new Refused("forged", "The chain does not lead to the squad's root key.");
    }
    const address = role === "agent" ? `${signer.address}/${name}` : memberId ? name : "hub";
    signer = { role, key, address, memberId: memberId ?? signer.memberId };
  }
  return signer;
}

const digest = (body: string) => createHash("sha256").update(body).digest("hex");
const tagOf = (signer: Signer, session: string) => fingerprint(`${fingerprint(signer.key)}.${session}`, 13);

export class Author {
  readonly signer: Signer;
  readonly tag: string;

  constructor(readonly key: Key, readonly chain: string, readonly root: string, readonly session: string) {
    this.signer = verifyChain(chain, root);
    this.tag = tagOf(this.signer, session);
  }

  seal(to: string, items: Item<unknown>[], time = Date.now()): string {
    const { chain, session } = this;
    const squad = squadId(this.root);
    const frame = { v: 1, squad, to_squad: squad, sender: this.signer.address, chain, to, time, session, items };
    const body = JSON.stringify(frame);
    return `["${this.key.sign(FRAME + digest(body))}",${body}]`;
  }
}

export function open<Body>(wire: string, subject: string, root: string): Opened<Body> {
  const [, signature, body] = /^\["([\w-]{86})",([^\n]*)\]$/.exec(wire) ?? [];
  let frame;
  try {
    frame = JSON.parse(body);
    if (Object.keys(frame).some((field) => !FIELDS.includes(field))) throw new Error("it has an unknown field");
  } catch (error) {
    throw new Refused("malformed", `The frame is malformed: ${error}`);
  }
  if (frame.v !== 1) throw new Refused("unknown_version", `The frame has version ${frame.v}.`);
  const signer = verifyChain(String(frame.chain), root);
  const named = frame.squad === squadId(root) && signer.role !== "device" && signer.address === frame.sender;
  if (!named || !isSigned(signer.key, FRAME + digest(body), signature)) {
    throw new Refused("forged", "The frame is not signed by its sender.");
  }
  if (frame.to !== subject || frame.to_squad !== frame.squad || !subject.endsWith(`.${signer.memberId}`)) {
    throw new Refused("misaddressed", "The frame was signed for another destination.");
  }
  return { signer, tag: tagOf(signer, frame.session), items: frame.items };
}
