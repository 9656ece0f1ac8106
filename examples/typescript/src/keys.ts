// Ed25519 keys, and the ways in which they are spelled.

import { createHash, createPrivateKey, createPublicKey, randomBytes, sign, verify, type KeyObject } from "node:crypto";
import { blake2b } from "@noble/hashes/blake2.js";

const PKCS8_PREFIX = Buffer.from("302e020100300506032b657004220420", "hex");

export const toText = (bytes: Uint8Array | string) => Buffer.from(bytes).toString("base64url");
export const fromText = (text: string) => Buffer.from(text, "base64url");

export function base32(bytes: Uint8Array): string {
  const bits = [...bytes].map((byte) => byte.toString(2).padStart(8, "0")).join("");
  const letter = (group: string) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[parseInt(group.padEnd(5, "0"), 2)];
  return bits.replace(/.{1,5}/g, letter);
}

export function fingerprint(text: string, length = 16): string {
  return base32(createHash("sha256").update(text).digest()).slice(0, length).toLowerCase();
}

export class Key {
  readonly public: string;
  readonly #secret: KeyObject;

  constructor(readonly seed: Uint8Array = randomBytes(32)) {
    this.#secret = createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, seed]), format: "der", type: "pkcs8" });
    this.public = createPublicKey(this.#secret).export({ format: "jwk" }).x!;
  }

  sign(message: string): string {
    return toText(sign(null, Buffer.from(message), this.#secret));
  }

  derive(purpose: string): Key {
    return new Key(blake2b(Buffer.from(purpose), { key: this.seed, dkLen: 32 }));
  }
}

export function isSigned(publicKey: string, message: string, signature: string): boolean {
  const key = createPublicKey({ key: { kty: "OKP", crv: "Ed25519", x: publicKey }, format: "jwk" });
  return verify(null, Buffer.from(message), key, fromText(signature));
}
