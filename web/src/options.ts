// Checks what callers give, since most have no type checker to do it.

import { BlueshiftError, messageOf } from "./errors.js";
import { toJson } from "./json.js";
import type { DraftRequest, Progress, Setup, SourceRequest } from "./protocol.js";
import { QUANTIZATIONS } from "./sources/address.js";
import type { DraftOptions, LoadOptions, OnProgress, SourceOptions } from "./types/index.js";

/** WebGPU's default limits hold a picture of about 1,800 tokens, and a phone's photo has over 10,000. */
const IMAGE_TOKENS = 1024;

const pageAddress = () => (globalThis as { location?: Location }).location?.href;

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

/** Passes the engine's reports on to `onProgress`, and what that throws to `fail`. */
export function listener(onProgress: OnProgress | undefined, fail: (error: BlueshiftError) => void) {
  return ({ report }: Progress): void => {
    try {
      onProgress?.(...report);
    } catch (error) {
      fail(new BlueshiftError("invalid-input", `onProgress threw: ${messageOf(error)}`, { cause: error }));
    }
  };
}

export function checkName(name: unknown): string {
  check("the name", name ?? "", typeof name === "string" && name !== "", "a string that is not empty");
  return (name as string).toWellFormed();
}

/** The text of a comparison, as JSON. */
export function comparedText(text: unknown): string {
  check("text", text, typeof text === "string", "a string");
  return toJson(text);
}

/** The first choice is the default. */
export function oneOf<T extends string>(name: string, value: T | undefined, choices: [T, ...T[]]): T {
  check(name, value, choices.includes(value as T), `one of ${choices.join(", ")}`);
  return value ?? choices[0];
}

export function refuseOthers(options: object): void {
  const [unknown] = Object.keys(options);
  if (unknown) throw new BlueshiftError("invalid-input", `there is no option "${unknown}"; check its spelling`);
}

function count(name: string, value: number | undefined, most: number): number | undefined {
  check(name, value, Number.isInteger(value) && value! >= 1 && value! <= most, `a whole number from 1 to ${most}`);
  return value ?? undefined;
}

function bytes(name: string, value: number | undefined, least: number): number | undefined {
  check(name, value, typeof value === "number" && value >= least, `a number of bytes from ${least} up`);
  return typeof value === "number" ? Math.floor(value) : undefined;
}

// Each of these gives the options that the engine is sent.

export function sourceOptions(options: SourceOptions): Omit<SourceRequest, "origin"> {
  const { storage, headers, hub, signal, onProgress, ...others } = options;
  refuseOthers(others);
  checkCallbacks(signal, { onProgress });
  return {
    storage: oneOf("storage", storage, ["auto", "opfs", "indexeddb", "disk", "memory"]),
    headers: parse("headers", () => [...new Headers(headers ?? {})]),
    hub: hub ? parse("hub", () => new URL(hub, pageAddress()).href) : undefined,
  };
}

export function draftOptions({ quantize, memory, ...others }: DraftOptions): Omit<DraftRequest, "origin"> {
  const type = QUANTIZATIONS.find((type) => typeof quantize === "string" && type === quantize.toLowerCase());
  check("quantize", quantize, type !== undefined, `one of ${QUANTIZATIONS.join(", ")}`);
  return { ...sourceOptions(others), quantize: type, memory: bytes("memory", memory, 1) };
}

function presetOptions(preset: LoadOptions["preset"]): Setup["preset"] {
  check("preset", preset, typeof preset === "string" || typeof preset === "object", "a name, a URL or an object");
  if (typeof preset === "string" || preset instanceof URL) return { name: String(preset), base: pageAddress() };
  return preset ? { name: "the preset", json: toJson(preset), base: pageAddress() } : undefined;
}

export function engineOptions(options: Omit<LoadOptions, "mmproj">): Omit<Setup, "assets"> {
  const { device, gpuBaseline, context, kvType, prefixCache, deterministic, imageTokens, ...rest } = options;
  const { chatTemplate, preset, keepFiles, threads, worker, gpu, ...others } = rest;
  for (const [name, value] of Object.entries({ worker, gpuBaseline, deterministic, keepFiles })) {
    check(name, value, typeof value === "boolean", "true or false");
  }
  check("chatTemplate", chatTemplate, typeof chatTemplate === "string", "a string");
  check("gpu", gpu, typeof (gpu as GPU | undefined)?.requestAdapter === "function", "like navigator.gpu");
  return {
    ...draftOptions(others),
    device: oneOf("device", device, ["auto", "gpu", "cpu"]),
    gpuBaseline: gpuBaseline ?? false,
    context: count("context", context, 2 ** 30),
    kvType:
      kvType === undefined || kvType === null
        ? undefined
        : oneOf<typeof kvType>("kvType", kvType, ["f16", "f32", "q8_0"]),
    chatTemplate: chatTemplate ?? undefined,
    preset: presetOptions(preset),
    keepFiles: keepFiles ?? false,
    prefixCache: bytes("prefixCache", prefixCache, 0),
    deterministic: deterministic ?? false,
    imageTokens: count("imageTokens", imageTokens, 2 ** 30) ?? IMAGE_TOKENS,
    threads: count("threads", threads, 64),
  };
}
