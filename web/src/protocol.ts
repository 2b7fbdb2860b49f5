// What the caller's thread and the engine ask of each other.

import type { Call } from "./peer.js";
import type { Inspection, LoadOptions, Model, OnProgress, Result, Stats, StreamEvent } from "./types.js";

export type Variant = "main" | "threads";

/** The addresses of the package's files, which a bundler may have moved. */
export type Assets = Record<Variant | "worker", string>;

export type Origin =
  | { remote: string }
  | { path: string }
  /** Files that stay with the caller. */
  | { name: string; format: "gguf" | "folder"; sizes: Map<string, number> };

export interface Request extends Pick<LoadOptions, "context" | "threads" | "quantize" | "memory"> {
  origin: Origin;
  device: NonNullable<LoadOptions["device"]>;
  storage: NonNullable<LoadOptions["storage"]>;
  cacheType: NonNullable<LoadOptions["cacheType"]>;
  headers: [string, string][];
  hub?: string;
  assets: Assets;
}

export type Progress = { type: "progress"; report: Parameters<OnProgress> };
export type Token = Extract<StreamEvent, { type: "token" }>;
export type Loaded = Pick<
  Model,
  "info" | "device" | "contextLength" | "plan" | "loadTimeline" | "storage" | "warnings"
> &
  Pick<Stats, "memory">;

/** A `json` is parsed and checked by the wasm module. For a prompt it is `{ prompt, options }`. */
export interface EngineApi {
  inspect(request: Request, call: Call): Promise<Inspection>;
  load(request: Request, call: Call<Progress>): Promise<Loaded>;
  generate(json: string, call: Call<Progress | Token>): Promise<{ result: Result; memory: Stats["memory"] }>;
  logits(json: string, call: Call): Promise<{ logits: Float32Array; ids: Uint32Array; memory: Stats["memory"] }>;
  keepExperts(json: string, call: Call): Promise<Stats["memory"]>;
  tokenize(json: string, call: Call): Promise<Uint32Array>;
  encode(json: string, call: Call): Promise<Uint32Array>;
  decode(json: string, call: Call): Promise<string>;
  /** Ends all work, and frees files and the GPU. */
  close(nothing: undefined, call: Call): Promise<void>;
}

export interface CallerApi {
  read(range: { name: string; offset: number; length: number }, call: Call): Promise<Uint8Array>;
}
