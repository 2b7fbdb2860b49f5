// Checks what callers give, since most have no type checker to do it.

import { BlueshiftError, messageOf } from "./errors.js";
import type { Request } from "./protocol.js";
import { QUANTIZATIONS } from "./sources/address.js";
import type { LoadOptions } from "./types.js";

function check(name: string, value: unknown, valid: boolean, expected: string): void {
  if (value === undefined || value === null || valid) return;
  const shown = typeof value === "string" ? JSON.stringify(value) : typeof value === "number" ? value : typeof value;
  throw new BlueshiftError("invalid-input", `${name} is ${shown}, and must be ${expected}`);
}

function parse<T>(name: string, make: () => T): T {
  try {
    return make();
  } catch (error) {
    throw new BlueshiftError("invalid-input", `${name} is not valid: ${messageOf(error)}`);
  }
}

export function checkCallbacks(signal: AbortSignal | undefined, callbacks: Record<string, unknown>): void {
  check("signal", signal, typeof signal?.addEventListener === "function", "an AbortSignal");
  for (const [name, value] of Object.entries(callbacks)) check(name, value, typeof value === "function", "a function");
}

/** The options that the engine is sent. */
export function engineOptions(options: LoadOptions): Omit<Request, "origin" | "assets"> {
  const { device, storage, context, cacheType, threads, quantize, memory, ...others } = options;
  const { headers, hub, signal, onProgress, worker, gpu, ...rest } = others;
  const [unknown] = Object.keys(rest);
  if (unknown) throw new BlueshiftError("invalid-input", `there is no option "${unknown}"; check its spelling`);

  const oneOf = <T extends string>(name: string, value: T | undefined, choices: [T, ...T[]]): T => {
    check(name, value, choices.includes(value as T), `one of ${choices.join(", ")}`);
    return value ?? choices[0];
  };
  const count = (name: string, value: number | undefined, most: number): number | undefined => {
    check(name, value, Number.isInteger(value) && value! >= 1 && value! <= most, `a whole number from 1 to ${most}`);
    return value ?? undefined;
  };
  checkCallbacks(signal, { onProgress });
  check("worker", worker, typeof worker === "boolean", "true or false");
  check("gpu", gpu, typeof (gpu as GPU | undefined)?.requestAdapter === "function", "like navigator.gpu");
  const type = QUANTIZATIONS.find((type) => typeof quantize === "string" && type === quantize.toLowerCase());
  check("quantize", quantize, type !== undefined, `one of ${QUANTIZATIONS.join(", ")}`);
  check("memory", memory, typeof memory === "number" && memory >= 1, "a number of bytes from 1 up");
  const base = (globalThis as { location?: Location }).location?.href;
  return {
    device: oneOf("device", device, ["auto", "gpu", "cpu"]),
    storage: oneOf("storage", storage, ["auto", "opfs", "indexeddb", "disk", "memory"]),
    context: count("context", context, 2 ** 30),
    cacheType: oneOf("cacheType", cacheType, ["f16", "f32", "q8_0"]),
    threads: count("threads", threads, 64),
    quantize: type,
    memory: memory ? Math.floor(memory) : undefined,
    headers: parse("headers", () => [...new Headers(headers ?? {})]),
    hub: hub ? parse("hub", () => new URL(hub, base).href) : undefined,
  };
}
