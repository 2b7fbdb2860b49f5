// Learns what it can of a file at a plain URL from its first bytes.
//
// It sends no HEAD: signed URLs refuse one, and its headers may describe a compressed copy.

import { BlueshiftError } from "../errors.js";
import { type Client, collect, contentRange, type Reply, Unanswered, validatorOf } from "./http.js";
import { keyOf } from "./remote-file.js";
import type { RemoteOptions } from "./source.js";

const SAMPLE_BYTES = 16 * 2 ** 10;

/** Another origin hides that it compresses. Up to this length a file is counted; beyond, the header is believed. */
const DOUBTED_BYTES = 16 * 2 ** 20;

export interface Probe {
  key: string;
  start: Uint8Array;
  /** `undefined` if only reading it all can tell. */
  size?: number;
  validator?: string;
  packed: boolean;
  crossOrigin: boolean;
}

export interface Target {
  url: string;
  what: string;
  refusal(reply: Reply): BlueshiftError;
}

export async function probe(target: Target, client: Client, sha256: RemoteOptions["sha256"]): Promise<Probe> {
  const get = <T>(range: string | undefined, use: (reply: Reply) => Promise<T> | T) =>
    client.get(target.url, range, (reply) => {
      if (![200, 206, 416].includes(reply.status)) throw target.refusal(reply);
      return use(reply);
    });
  const retry = <T>(attempt: () => Promise<T>) => client.retry(target.what, attempt);
  const sample = (range?: string) => get(range, (reply) => sampleOf(reply, range === undefined));

  const { reply, bytes, length, packed } = await retry(async () => {
    const first = `0-${SAMPLE_BYTES - 1}`;
    const found = await sample(first).catch(async (error) => {
      // Chromium fails a range that comes back compressed, as if the server were down. It is not, if only ranges fail.
      if (!(error instanceof Unanswered)) throw error;
      const whole = await sample();
      return sample(first).catch(() => whole);
    });
    return isOfCompressedBytes(found) ? sample() : found;
  });
  const start = bytes.subarray(0, SAMPLE_BYTES);
  if (/^\s*<(!doctype|!--|html|head|body|meta|script|title|div)/i.test(new TextDecoder().decode(start))) {
    throw new BlueshiftError("not-found", `${target.what} does not exist: the server sends a web page in its place`);
  }

  const { crossOrigin } = reply;
  const [ranged, validator] = [reply.status === 206, validatorOf(reply)];
  let size = ranged ? contentRange(reply).size : undefined;
  if (bytes.length < SAMPLE_BYTES) size ??= bytes.length;
  else if (ranged) size ??= await retry(() => get("0-", lengthOf));
  else if (!isEncoded(reply) && (!crossOrigin || (length ?? 0) > DOUBTED_BYTES)) size = length;

  const found = { start, size, validator, packed, crossOrigin };
  if (size === start.length) return { ...found, key: keyOf(sha256, [], start) };
  if (validator) return { ...found, key: keyOf(sha256, [target.what, size, validator], start) };
  // With no validator, a size and both ends must do. With no size either, the file is new each time.
  const tail = ranged && size && `${Math.max(0, size - SAMPLE_BYTES)}-${size - 1}`;
  const end = tail ? (await retry(() => sample(tail))).bytes : new Uint8Array();
  return { ...found, key: keyOf(sha256, [target.what, size ?? length ?? Math.random()], start, end) };
}

async function sampleOf(reply: Reply, packed: boolean) {
  // Only an empty file has no first byte.
  const bytes = reply.status === 416 ? new Uint8Array() : (await collect(reply, SAMPLE_BYTES)).bytes;
  return { reply, bytes, length: lengthOf(reply), packed };
}

/** Where the header is hidden, compression shows in a body of another length than the server has sent. */
function isOfCompressedBytes({ reply, bytes, length }: Awaited<ReturnType<typeof sampleOf>>): boolean {
  const isResized = length === undefined ? bytes.length > SAMPLE_BYTES : bytes.length !== length;
  return reply.status === 206 && (isEncoded(reply) || isResized);
}

function isEncoded({ headers }: Reply): boolean {
  return (headers.get("content-encoding") ?? "identity") !== "identity";
}

function lengthOf({ headers }: Reply): number | undefined {
  const length = headers.get("content-length") ?? "";
  return /^\d+$/.test(length) ? Number(length) : undefined;
}
