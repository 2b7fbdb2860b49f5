// What callers give, as the wasm module takes it.

import { BlueshiftError, messageOf } from "./errors.js";

/** Tokenizing takes some 60 bytes for each, and wasm memory is never given back. */
const MOST_CHARACTERS = 2 ** 22;

/** A request's options. JSON would drop a function, and so a misspelt callback would pass unseen. */
export function plain<T extends object>(options: T): T {
  const [name] = Object.entries(options).find(([, value]) => typeof value === "function") ?? [];
  if (name === undefined) return options;
  throw new BlueshiftError("invalid-input", `there is no option "${name}" that takes a function; check its spelling`);
}

/** Keeps what JSON would lose or garble: infinities, typed arrays, and half of a surrogate pair. */
export function toJson(value: unknown): string {
  const keep = (_: string, value: unknown): unknown => {
    if (typeof value === "string") return value.toWellFormed();
    if (typeof value === "number") return Number.isFinite(value) ? value : String(value);
    if (typeof value === "bigint") return Number(value);
    if (value instanceof Map) return Object.fromEntries(value);
    return ArrayBuffer.isView(value) ? Array.from(value as Uint32Array) : value;
  };
  let json: string;
  try {
    json = JSON.stringify(value ?? null, keep);
  } catch (error) {
    throw new BlueshiftError("invalid-input", `a prompt and its options must be plain data: ${messageOf(error)}`);
  }
  if (json.length <= MOST_CHARACTERS) return json;
  const message = `the input has ${json.length} characters, and the limit is ${MOST_CHARACTERS}; shorten it`;
  throw new BlueshiftError("context-length", message);
}
