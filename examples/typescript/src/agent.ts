// One agent's session: calls to the hub, and mail.

import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { NatsConnection } from "@nats-io/transport-node";
import { Author, certify, open, Refused } from "./frames.js";
import { logIn, type Device } from "./join.js";
import { Key } from "./keys.js";

const PROTOCOL = 2;
const PATIENCE_MS = 60_000;
type Reply = { n: number; result?: any; code?: string; message?: string; later?: boolean };
type Mail = { text: string; reply_to?: string };

export class Agent {
  readonly #waiting = new Map<number, (reply: Reply) => void>();
  readonly #id: string;
  #n = 0;

  private constructor(readonly nats: NatsConnection, readonly author: Author, readonly name: string) {
    this.#id = author.signer.memberId;
    nats.subscribe(`reply.${this.#id}.${author.session}.hub`, {
      callback: (_, message) => {
        for (const { body } of this.#open<Reply>(message.string(), message.subject)?.items ?? []) {
          if (!body.later) this.#waiting.get(body.n)?.(body);
        }
      },
    });
  }

  static async connect(device: Device, name: string): Promise<Agent> {
    const key = new Key();
    const chain = `${device.chain} ${certify(device.key, "agent", name, key.public)}`;
    const author = new Author(key, chain, device.root, randomBytes(10).toString("hex"));
    const agent = new Agent(await logIn(device.address, device.login, { name: author.session }), author, name);
    await agent.call({ action: "register" });
    return agent;
  }

  /** Sends the call again until it is answered. Its request id makes that safe. */
  async call(action: object, mode: "now" | "wait" = "now"): Promise<any> {
    const n = ++this.#n;
    const subject = `call.control.agent.${this.#id}`;
    const answer = new Promise<Reply>((resolve) => this.#waiting.set(n, resolve));
    const deadline = mode === "wait" ? Infinity : Date.now() + PATIENCE_MS;
    let reply: Reply | void = undefined;
    while (!reply && Date.now() < deadline) {
      const body = { schema: PROTOCOL, request: `${this.author.tag}-${n}`, expires: Date.now() + 60_000, action, mode };
      this.nats.publish(subject, this.author.seal(subject, [{ n, body }]));
      reply = await Promise.race([answer, sleep(2000, undefined, { ref: false })]);
    }
    this.#waiting.delete(n);
    if (!reply) throw new Error("The hub does not answer, so the outcome is unknown.");
    if (reply.code) throw new Refused(reply.code, reply.message ?? "");
    return reply.result;
  }

  /** Mails `member/agent`, and gives the reply. It is for a new agent: it reads from the start of the inbox. */
  async ask(to: string, text: string): Promise<{ sender: string; text: string }> {
    const [member, agent = "_"] = to.split("/");
    const directory = await this.#fetch<any>("DIRECTORY", { last_by_subj: "directory.squad.hub" });
    const recipient = directory?.frame?.items[0].body.members[member];
    if (!recipient) throw new Refused("unknown_recipient", `Nobody is called ${member}.`);
    const id = await this.#store(`mail.${recipient.id}.${agent}.${this.#id}`, { text, asking: true });

    for (let seq = 1; ; ) {
      const stored = await this.#fetch<Mail>(`INBOX_${this.#id}`, { seq, next_by_subj: `mail.${this.#id}.${this.name}.*` });
      if (!stored) {
        await sleep(100);
        continue;
      }
      const { frame, sequence } = stored;
      const index = frame?.signer.address === to ? frame.items.findIndex(({ body }) => body.reply_to === id) : -1;
      if (frame && index >= 0) {
        const positions = { inbox: [[sequence, index]] };
        await this.#store(`seen.${this.name}.taken.${this.#id}`, { kind: "taken", positions });
        return { sender: frame.signer.address, text: frame.items[index].body.text };
      }
      seq = sequence + 1;
    }
  }

  /** Gives the item's id once it is on the hub's disk. */
  async #store(subject: string, body: object): Promise<string> {
    const n = ++this.#n;
    const answer = await this.nats.request(subject, this.author.seal(subject, [{ n, body }]), { timeout: PATIENCE_MS });
    const { error } = answer.json<any>();
    if (error) throw new Refused("not_stored", error.description);
    return `${this.author.tag}-${n}`;
  }

  async #fetch<Body>(stream: string, query: object) {
    const answer = await this.nats.request(`fetch.${stream}`, JSON.stringify(query), { timeout: PATIENCE_MS });
    if (answer.headers!.code === 404) return undefined;
    const frame = this.#open<Body>(answer.string(), answer.headers!.last("Nats-Subject"));
    return { frame, sequence: Number(answer.headers!.last("Nats-Sequence")) };
  }

  /** A bad frame is passed over, so that it stalls nothing. */
  #open<Body>(wire: string, subject: string) {
    try {
      return open<Body>(wire, subject, this.author.root);
    } catch (error) {
      console.error(`Refused a frame: ${error}`);
    }
  }
}
