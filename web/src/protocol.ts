// What the caller's thread and the engine ask of each other.

import type { Call } from "./peer.js";
import type { Input } from "./pictures/gather.js";
import type {
  AdapterInfo,
  ChatCompletion,
  ChatCompletionChunk,
  Comparison,
  Embedding,
  Inspection,
  LoadOptions,
  Model,
  OnProgress,
  Relevance,
  Result,
  Stats,
  StreamEvent,
  Verification,
} from "./types/index.js";

export type Variant = "main" | "threads";

/** The addresses of the package's files, which a bundler may have moved. */
export type Assets = Record<Variant | "grammar" | "worker", string>;

export type Origin =
  | { remote: string }
  | { path: string }
  /** Files that stay with the caller, who knows them by the number `loan`. */
  | { loan: number; name: string; format: "gguf" | "folder"; sizes: Map<string, number> };

export interface SourceRequest {
  origin: Origin;
  storage: NonNullable<LoadOptions["storage"]>;
  headers: [string, string][];
  hub?: string;
}

export interface DraftRequest extends SourceRequest, Pick<LoadOptions, "quantize" | "memory"> {}

/** All of a request but its model. */
export interface Setup
  extends Omit<DraftRequest, "origin">, Pick<LoadOptions, "context" | "threads" | "prefixCache" | "kvType"> {
  device: NonNullable<LoadOptions["device"]>;
  gpuBaseline: boolean;
  deterministic: boolean;
  keepFiles: boolean;
  imageTokens: number;
  chatTemplate?: string;
  /** `name` only labels one that has its `json`. `base` is the page's address. */
  preset?: { name: string; json?: string; base?: string };
  assets: Assets;
}

export interface Request extends Setup, DraftRequest {
  mmproj?: Origin;
}

export type Progress = { type: "progress"; report: Parameters<OnProgress> };
export type Token = Extract<StreamEvent, { type: "token" }>;
export type Loaded = Pick<
  Model,
  "info" | "device" | "contextLength" | "plan" | "loadTimeline" | "storage" | "warnings" | "preset"
> &
  Pick<Stats, "memory">;

/** What a call that generates gives at its end. */
export interface Generated {
  result: Result;
  memory: Stats["memory"];
}

/** What a sequence gives for what it reads: no values, logits, or an embedding that is pooled so. */
export type Reading = "nothing" | "logits" | "last" | "mean";

/** Sequences and snapshots go by their `id`. The calls on one sequence must not overlap. */
export interface HandleApi {
  createSequence(nothing: undefined, call: Call): Promise<number>;
  /** `added` has the sequence's tokens from index `known` on. */
  read(
    request: { id: number; input: Input; gives: Reading; known: number },
    call: Call,
  ): Promise<{ values: Float32Array; added: Uint32Array; memory: Stats["memory"] }>;
  reset(id: number, call: Call): Promise<void>;
  setAdapter(request: { id: number; json: string }, call: Call): Promise<void>;
  snapshot(id: number, call: Call): Promise<number>;
  restore(request: { id: number; snapshot: number }, call: Call): Promise<void>;
  toBytes(id: number, call: Call): Promise<Uint8Array<ArrayBuffer>>;
  fromBytes(bytes: Uint8Array, call: Call): Promise<{ id: number; tokens: Uint32Array }>;
  free(id: number, call: Call): Promise<void>;
}

/** What is loaded onto a model. */
export interface AdditionApi {
  loadAdapter(
    request: SourceRequest & { name: string },
    call: Call<Progress>,
  ): Promise<Awaited<ReturnType<Model["loadAdapter"]>> & Pick<Stats, "memory">>;
  listAdapters(nothing: undefined, call: Call): Promise<AdapterInfo[]>;
  unloadAdapter(name: string, call: Call): Promise<Stats["memory"]>;
  loadDraft(request: DraftRequest, call: Call<Progress>): ReturnType<Model["loadDraft"]>;
  unloadDraft(nothing: undefined, call: Call): Promise<void>;
}

/** The loaded model is the reference. `json` is the text that both read, or null. */
export interface CompareApi {
  compare(asked: { request: Request; json: string }, call: Call<Progress>): Promise<Comparison>;
}

/** A `json` is parsed and checked by the wasm module. */
export interface EngineApi extends HandleApi, AdditionApi, CompareApi {
  pull(request: Request, call: Call<Progress>): Promise<Pick<Model, "storage" | "warnings">>;
  inspect(request: Request, call: Call): Promise<Inspection>;
  verify(request: Request, call: Call<Progress>): Promise<Verification>;
  selfCheck(setup: Setup, call: Call): Promise<Verification>;
  load(request: Request, call: Call<Progress>): Promise<Loaded>;
  generate(request: { input: Input; after?: number }, call: Call<Progress | Token>): Promise<Generated>;
  /** A streamed one says when nothing is left to refuse, and has no `response`. */
  complete(
    input: Input,
    call: Call<"started" | ChatCompletionChunk>,
  ): Promise<Generated & { response: ChatCompletion | null }>;
  logits(input: Input, call: Call): Promise<{ logits: Float32Array; ids: Uint32Array; memory: Stats["memory"] }>;
  /** `json` is `{ tokenIds, adapter }`. */
  score(json: string, call: Call): Promise<{ results: Float32Array; memory: Stats["memory"] }>;
  /** `json` has `options`, and `text` or `texts`. */
  embed(json: string, call: Call): Promise<{ results: Embedding[]; memory: Stats["memory"] }>;
  /** `json` is `{ query, texts, options }`. */
  rerank(json: string, call: Call): Promise<{ results: Relevance[]; memory: Stats["memory"] }>;
  keepExperts(json: string, call: Call): Promise<Stats["memory"]>;
  clearCache(nothing: undefined, call: Call): Promise<Stats["memory"]>;
  tokenize(input: Input, call: Call): ReturnType<Model["tokenize"]>;
  countTokens(input: Input, call: Call): Promise<number>;
  encode(json: string, call: Call): Promise<Uint32Array>;
  decode(json: string, call: Call): Promise<string>;
  /** Ends all work, and frees files and the GPU. */
  close(nothing: undefined, call: Call): Promise<void>;
}

export interface CallerApi {
  read(range: { loan: number; name: string; offset: number; length: number }, call: Call): Promise<Uint8Array>;
}
