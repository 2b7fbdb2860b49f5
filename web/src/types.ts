/// <reference lib="esnext.disposable" preserve="true" />
// The public types. Objects that the package returns may gain fields, and unions may gain members.

import type { BlueshiftError } from "./errors.js";
import type { PresetValue, Probe, ProbeReading, Profile, Trace } from "./inspecting.js";
import type { MemoryPlan, MemoryReport, MemorySample } from "./memory.js";
import type { ChatCompletions } from "./openai.js";

/** One file, wherever the caller keeps it. Its bytes must not change while a model reads them. */
export interface RangeReader {
  /** The length in bytes. */
  readonly size: number;
  /** Gives exactly `length` bytes from `offset` on. */
  read(offset: number, length: number): Promise<Uint8Array | ArrayBuffer> | Uint8Array | ArrayBuffer;
}

/**
 * - A Hub id: `owner/name`, `owner/name@revision`, or `owner/name:Q4_K_M` for one GGUF file of a repository.
 * - The URL of a folder or a GGUF file. A relative one starts with `/`, `./` or `../`. In Node, also a path.
 * - One GGUF file, as a `Blob` or a reader.
 * - The `File`s that a user picked or dropped: a GGUF file, or the contents of a folder.
 * - The files of a folder by their names, such as `config.json` or `manifest.json`.
 *
 * A folder holds safetensors or RDRR.
 * A split GGUF model is given by its type in a Hub id, by the URL or path of its first part, or as all of its files.
 */
export type ModelSource = string | URL | Blob | RangeReader | Iterable<File> | Record<string, Blob | RangeReader>;

/** Where downloads are kept. `disk` is Node's, and `memory` lasts as long as the model loads. */
export type StorageKind = "opfs" | "indexeddb" | "disk" | "memory";

/** The types of `blueshift convert`. `q4_k_m` and `q5_k_m` keep the matrices that matter most in `q6_k`. */
export type Quantization =
  "q4_k_m" | "q5_k_m" | "q8_0" | "q4_0" | "q4_1" | "q5_0" | "q5_1" | "q4_k" | "q5_k" | "q6_k" | "f16" | "bf16" | "f32";

/** `verify` checks the hashes of RDRR, and `quantize` makes the form that is stored. */
export type Phase = "init" | "download" | "verify" | "quantize" | "load" | "warmup" | "prefill" | "decode";

export interface ProgressDetail {
  /** From `download` to `load`: the bytes that are done, of the whole model. */
  loaded?: number;
  total?: number;
  /** In `download`. */
  file?: string;
  bytesPerSecond?: number;
}

/** `progress` goes from 0 to 1 within each phase. */
export type OnProgress = (phase: Phase, progress: number, detail: ProgressDetail) => void;

/** How the files of a model or an adapter are fetched. */
export interface SourceOptions {
  /**
   * `auto`, the default, is OPFS, else IndexedDB, else memory. In Node it is the disk for a Hub id, and else memory.
   * Naming one that is not there is an error.
   */
  storage?: "auto" | StorageKind;
  /** Sent with each request for the model's files, such as `{ Authorization: "Bearer hf_…" }`. */
  headers?: HeadersInit;
  /** Cancels the call. What was downloaded is kept, and the next `load` resumes there. */
  signal?: AbortSignal;
  onProgress?: OnProgress;
  /** The address of the Hub that ids refer to, for a mirror. */
  hub?: string | URL;
}

/** What a draft model does not share with its main model. */
export interface DraftOptions extends SourceOptions {
  /**
   * The most bytes of weights and caches on the device. Beyond it, parts of the model stay on the CPU, and experts are
   * read when they are needed.
   */
  memory?: number;
  /** Gives the weights this type. Of a Hub id or a URL only that form is stored, and later loads read it as it is. */
  quantize?: Quantization;
}

export interface LoadOptions extends DraftOptions {
  /** `auto`, the default, is a real GPU, else the CPU. `gpu` also takes an adapter in software. */
  device?: "auto" | "gpu" | "cpu";
  /** The most tokens in a prompt and its reply. The default is the model's own, or as much as fits. */
  context?: number;
  /** How attention's keys and values are stored. `q8_0` takes 56% of the memory of `f16`, the default. */
  cacheType?: "f16" | "f32" | "q8_0";
  /** The bytes of state that finished calls may leave for later ones: 256 MiB by default. With 0, none is reused. */
  prefixCache?: number;
  /** Gives logits the same bits whether a call is cold, cached or batched with others. Prompts are read more slowly. */
  deterministic?: boolean;
  /**
   * The GGUF file with the vision tower of a GGUF model, such as `owner/name:mmproj-F16.gguf`. By default it is the one
   * among a user's files, and there is none for a Hub id, a URL or a path.
   */
  mmproj?: ModelSource;
  /** Larger pictures are scaled down to about so many tokens, of 32 by 32 pixels each: 1,024 by default. */
  pictureTokens?: number;
  /** Settings in Doppler's JSON: the name of a built-in preset, a URL, in Node a path, or the JSON itself. Options win. */
  preset?: string | URL | object;
  /** Keeps the model's files open, which probes of `ffn_gate` and `ffn_up` need. */
  keepFiles?: boolean;
  /** The most threads on the CPU. A page has more than one only if it is cross-origin isolated. */
  threads?: number;
  /** `false` runs the engine on the caller's thread. */
  worker?: boolean;
  /** A WebGPU implementation in place of `navigator.gpu`, as Node needs. The engine then runs on the caller's thread. */
  gpu?: object;
}

export interface DeviceInfo {
  kind: "gpu" | "cpu";
  name: string;
  /** Why this device was taken, as a sentence. */
  reason: string;
  /** The optional features of a GPU, such as `shader-f16`; or the instructions of a CPU, such as `simd`. */
  features: string[];
  /** On the CPU. */
  threads?: number;
  /** On a GPU: its largest buffer. Larger weights are split. */
  maxBufferBytes?: number;
}

/** What a model's headers say. */
export interface ModelInfo {
  /** Such as `llama`, `gemma3` or `lfm2`. */
  family: string;
  /** What it was made for. One that generates can embed too, and the others do nothing else. */
  purpose: "generation" | "embedding" | "reranking";
  /** Whether it takes pictures. */
  sees: boolean;
  /** `safetensors`, `gguf` or `rdrr`. A model that was quantised and stored here is `gguf`. */
  format: string;
  parameters: number;
  layers: number;
  vocabSize: number;
  /** The context that the model was made for. */
  contextLength: number;
  /** The memory that the weights take. */
  weightBytes: number;
  /** The length of its embeddings. */
  dimensions: number;
  /** What its files offer to put before a text that is embedded, by the names that `promptName` takes. */
  prompts: Record<string, string>;
}

export interface Inspection {
  model: ModelInfo;
  /** The size of the files that the model needs. */
  totalBytes: number;
  /** How much of that `load` would still download. */
  downloadBytes: number;
  /** Whether it is all stored, so that `load` needs no network. */
  stored: boolean;
  /** The device that `load` would take. */
  device: DeviceInfo;
  /** Whether it can run, if only in parts. */
  fits: boolean;
  /** Where its parts would go, if it fits. */
  plan?: MemoryPlan;
  /** Why it does not fit. */
  problem?: string;
}

export interface StoredModel {
  /** What `load` and `deleteModel` take: its Hub id or URL, with an ending such as `#q8_0` if it was quantised here. */
  id: string;
  /** The type in that ending. */
  quantize?: Quantization;
  /** Whether it is an adapter, whose ending is `#adapter`. */
  adapter?: true;
  /** The Hub that an id came from. `load` uses the stored copy only for the same one. */
  hub?: string;
  storage: StorageKind;
  /** What it takes up. */
  bytes: number;
  /** False for a download or a quantisation that was cut short. */
  complete: boolean;
}

export interface StoredSnapshot {
  /** What `loadSnapshot` and `deleteSnapshot` take. */
  name: string;
  /** The family of its model. */
  family: string;
  /** How many tokens it holds. */
  seqLen: number;
  /** In milliseconds since 1970. */
  savedAt: number;
  storage: StorageKind;
  bytes: number;
  /** False if saving was cut short. */
  complete: boolean;
}

export interface StorageUsage {
  /** What stored models take up. */
  modelBytes: number;
  /** The browser's estimates for the whole origin, where it gives them. */
  usedBytes?: number;
  quotaBytes?: number;
}

/** Rows from top to bottom, with 3 bytes (RGB) or 4 (RGBA) for each pixel. An `ImageData` is such an object. */
export interface Pixels {
  width: number;
  height: number;
  data: Uint8Array | Uint8ClampedArray;
}

/**
 * A PNG, JPEG or WebP file, as a `Blob`, its bytes or a data URL; or a picture that is decoded already. Node has no
 * decoders, and takes only `Pixels`. A file is turned as its EXIF data says, and what is transparent is laid on white.
 */
export type Picture = Blob | Uint8Array | ArrayBuffer | string | ImageBitmap | Pixels;

export interface ContentPart {
  /** `text`, `image` or `image_url`. */
  type: string;
  text?: string;
  /** A part of the type `image` that has none takes the next of the option `images`. */
  image?: Picture;
  /** A data URL. */
  image_url?: { url: string } | string;
}

/** A turn of a conversation, as OpenAI writes it. Other fields reach the chat template too. */
export interface Message {
  role: string;
  content?: string | readonly ContentPart[] | null;
  /** Of an assistant's turn. */
  reasoning_content?: string;
  tool_calls?: readonly object[];
  /** Of a tool's turn. */
  tool_call_id?: string;
}

/** A string is a user's turn, unless the model has no chat template or `useChatTemplate` is false. */
export type Prompt = string | readonly Message[] | { messages: readonly Message[] } | { tokenIds: ArrayLike<number> };

export interface PromptOptions {
  /** For a model that `sees`. They come before the text of the user's last turn, unless parts of messages place them. */
  images?: readonly Picture[];
  /** `false` makes a string a text to continue. */
  useChatTemplate?: boolean;
  /** Jinja source, in place of the model's own chat template. */
  chatTemplate?: string;
  /** Functions that the model may call, each `{ type: "function", function: { name, description, parameters } }`. */
  tools?: readonly object[];
  /** `auto` by default. `required` is one call or more, and a name is one call of that tool. */
  toolChoice?: "auto" | "none" | "required" | { name: string };
  /** `false` allows a reply only one call. */
  parallelToolCalls?: boolean;
  /** Whether a reasoning model thinks first. By default that is as its template has it. */
  think?: boolean;
  /** `true` makes a control token that a message spells out, such as `<|im_end|>`, that token. By default it is text. */
  controlTokens?: boolean;
}

/** The form of a reply's text: any JSON object, or what fits a schema, a regular expression or a Lark grammar. */
export type Constraint = "json" | { jsonSchema: object | boolean } | { regex: string } | { lark: string };

/** A LoRA adapter that a model has loaded. */
export interface AdapterInfo {
  /** What calls know it as. */
  name: string;
  /** `peft`, `gguf`, `doppler` or `rdrr`. */
  format: string;
  /** What its files call the model that it was trained on. */
  baseModel: string | null;
  /** The highest rank of its pairs. */
  rank: number;
  /** How many of the model's matrices it changes. */
  matrices: number;
  /** What it takes of the model's memory. */
  bytes: number;
  /** Its tensors that have no effect on text, such as those of a vision tower. */
  unused: string[];
}

/** A loaded adapter by its name. The scale is 1 by default. */
export type AdapterChoice = string | { name: string; scale?: number };

/** A sampling value that is not given is the preset's, else the model's own, and else the default named here. */
export interface GenerateOptions extends PromptOptions {
  /** The most new tokens. By default only the context limits a reply. */
  maxTokens?: number;
  /** 1 by default; 0 is greedy. */
  temperature?: number;
  /** 50 by default; 0 is off. */
  topK?: number;
  /** 0.95 by default; 1 is off. */
  topP?: number;
  minP?: number;
  /** 1 by default, over the last `repetitionPenaltyWindow` tokens (100). */
  repetitionPenalty?: number;
  repetitionPenaltyWindow?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  /** By token id. `-Infinity` bans a token. */
  logitBias?: Readonly<Record<number, number>>;
  /** A whole number from 0 up. By default each reply gets a fresh one. */
  seed?: number;
  /** Texts that end the reply, and are left out of it. */
  stopSequences?: readonly string[];
  stopTokenIds?: readonly number[];
  /** Goes on past the model's own end tokens. */
  ignoreEos?: boolean;
  /** Reports each token's log-probability, and this many of the likeliest in its place. */
  logprobs?: number;
  /** The reply has this form, or is cut short by its length. */
  constraint?: Constraint;
  adapter?: AdapterChoice;
  /** Guesses tokens ahead, from the text so far or with the model of `loadDraft`. It changes only the speed. */
  draft?: "lookup" | "model";
  /** Reads values inside the model, for the result's `probes`. The whole prompt is then computed, and no draft used. */
  probes?: readonly Probe[];
  trace?: Trace;
  /** Times each kernel, for the result's `profile`. */
  profile?: boolean;
  /** The prompt follows this snapshot's tokens, and may be `{ tokenIds: [] }`. Its adapter applies unless one is named. */
  after?: Snapshot;
  /** Ends the reply early, with no error: its `finishReason` is `aborted`. */
  signal?: AbortSignal;
  onToken?: (tokenId: number, text: string) => void;
  /** The phases are `prefill` and `decode`. */
  onProgress?: OnProgress;
}

export interface Logprobs {
  logprob: number;
  top: { tokenId: number; logprob: number }[];
}

export interface Usage {
  promptTokens: number;
  /** How many of those an earlier call had computed. */
  cachedTokens: number;
  completionTokens: number;
  /** How many of those went into reasoning. */
  reasoningTokens: number;
  /** The guesses that `draft` made, and how many of them were right. */
  draftedTokens: number;
  acceptedTokens: number;
  totalTokens: number;
}

/** Times are in milliseconds. The first token comes from the prefill, and is left out of `tokensPerSecond`. */
export interface Performance {
  prefillTimeMs: number;
  decodeTimeMs: number;
  totalTimeMs: number;
  timeToFirstToken: number;
  tokensPerSecond: number;
  prefillTokensPerSecond: number;
}

export interface ToolCall {
  id: string;
  name: string;
  /** A JSON object, as text. It is whole if the reply's `finishReason` is `tool_calls`. */
  arguments: string;
}

/** More `arguments` for the call with this index. Its first piece has its `id` and `name`. */
export type ToolCallPiece = Partial<ToolCall> & { index: number; arguments: string };

export interface Result {
  /** The answer, with neither reasoning nor calls. */
  text: string;
  /** What a reasoning model thought first. */
  reasoning: string;
  toolCalls: ToolCall[];
  /** The new ids, with the one that ended the reply. */
  tokens: number[];
  finishReason: "eos" | "stop" | "tool_calls" | "length" | "aborted";
  usage: Usage;
  performance: Performance;
  seed: number;
  probes: ProbeReading[];
  profile: Profile | null;
  /** What went amiss and did not end the reply, such as a step that had to be done again. */
  warnings: string[];
}

export type StreamEvent =
  /**
   * `token` is more of the answer. It is empty for a special token, within reasoning and calls, and while a character
   * is incomplete or a stop sequence may have begun.
   */
  | {
      type: "token";
      token: string;
      tokenId: number;
      reasoning?: string;
      toolCalls?: ToolCallPiece[];
      logprobs?: Logprobs;
    }
  | { type: "done"; result: Result }
  | { type: "error"; error: BlueshiftError };

/** The last reply, all zero before the first. `cacheBytes` is what the state of a text of its length takes. */
export interface Stats extends Performance {
  prefillTokens: number;
  cachedTokens: number;
  decodeTokens: number;
  draftedTokens: number;
  acceptedTokens: number;
  memory: MemoryReport & { weightBytes: number; cacheBytes: number; wasmBytes: number };
}

/** How the hidden states of a text's tokens become one vector. */
export type EmbeddingMode = "mean" | "last" | "cls" | "max" | "weighted_mean";

export interface RerankOptions {
  /** Shortens what is longer than the context, which is otherwise an error. */
  truncate?: boolean;
  /** Rejects the call with `aborted`. */
  signal?: AbortSignal;
}

/** What is not given is as the model's files say. */
export interface EmbedOptions extends RerankOptions {
  embeddingMode?: EmbeddingMode;
  /** Another name for `embeddingMode`, which sequences and the command line use. */
  pooling?: EmbeddingMode;
  /** Puts one of `info.prompts` before each text, such as `query` or `document`. */
  promptName?: string;
  /** Puts this before each text instead. An empty one turns the model's default prompt off. */
  prompt?: string;
  /** Keeps the first so many values, before any normalising. */
  dimensions?: number;
  /** Whether each vector is scaled to length 1. */
  normalize?: boolean;
}

export interface Embedding {
  embedding: Float32Array;
  /** What the model has read: the text with its prompt and its special tokens. `seqLen` counts them. */
  tokens: number[];
  seqLen: number;
  embeddingMode: EmbeddingMode;
}

export interface Relevance {
  /** The text's place in the list that was given. */
  index: number;
  /** Higher is better. Whether it is a logit or lies between 0 and 1 is up to the model's files. */
  score: number;
  /** The tokens of query and text together. */
  seqLen: number;
}

/** State in the engine. Garbage collection frees it too, but at no certain time. */
export interface Handle extends Disposable {
  /** All that was read. */
  readonly tokens: number[];
  /** What is running goes on, and later uses fail with `invalid-input`. It never rejects. */
  free(): Promise<void>;
}

export interface ReadOptions extends PromptOptions {
  /** Rejects the call with `aborted`. What it has computed is kept for a retry. */
  signal?: AbortSignal;
}

/** `seqLen` counts all tokens of the sequence. */
export interface Progressed {
  seqLen: number;
}

/**
 * A text that is read step by step. Its calls run in the order in which they are made, each from where the last one
 * ended, and one that fails leaves it as it was. Logits have no sampling rule applied.
 */
export interface Sequence extends Handle {
  /** Reads a prompt, and computes no logits. After the first tokens, plain text gets no start token. */
  prefill(prompt: Prompt, options?: ReadOptions): Promise<Progressed>;
  prefillWithLogits(prompt: Prompt, options?: ReadOptions): Promise<Progressed & { logits: Float32Array }>;
  /** The hidden state after the final norm: of the prompt's `last` token by default, or the `mean` of all its tokens. */
  prefillWithEmbedding(
    prompt: Prompt,
    options?: ReadOptions & { pooling?: "last" | "mean" },
  ): Promise<Progressed & { embedding: Float32Array }>;
  /** Reads one token, and gives the logits for the next. */
  decodeStep(tokenId: number): Promise<Progressed & { logits: Float32Array }>;
  /** Reads one token, and computes no logits. */
  advance(tokenId: number): Promise<Progressed>;
  advanceWithEmbedding(tokenId: number): Promise<Progressed & { embedding: Float32Array }>;
  /** Goes back to no tokens. The adapter stays. */
  reset(): Promise<void>;
  /** `null` is none. The next call reads the tokens so far again. */
  setAdapter(adapter: AdapterChoice | null): Promise<void>;
  /** Its tokens, its adapter and its state as they are now. No state is copied. */
  snapshot(): Promise<Snapshot>;
  restore(snapshot: Snapshot): Promise<void>;
}

/** A sequence at one moment. It can be used any number of times, with the loaded model that made or opened it. */
export interface Snapshot extends Handle {
  /** What `snapshotFromBytes` and the Rust library read. */
  toBytes(): Promise<Uint8Array<ArrayBuffer>>;
  /**
   * Stores it under a name, in place of any earlier one. In Node, a `file:` URL, an absolute path and one that starts
   * with `./` or `../` name a file instead.
   */
  save(name: string | URL, options?: { storage?: "auto" | Exclude<StorageKind, "memory"> }): Promise<void>;
}

/** A loaded model. Each call stands alone and takes the whole conversation. Calls that overlap share each step. */
export interface Model {
  readonly info: ModelInfo;
  readonly device: DeviceInfo;
  /** The most tokens that a prompt and its reply can have together. */
  readonly contextLength: number;
  readonly plan: MemoryPlan;
  /** What it held in the course of loading. */
  readonly loadTimeline: readonly MemorySample[];
  /** Where the files are kept; `undefined` if they are the caller's own, or could not be kept. */
  readonly storage: StorageKind | undefined;
  /** What went less well than asked, as sentences: a full quota, for one. */
  readonly warnings: readonly string[];
  /** The values of its preset, and where each came from. */
  readonly preset: readonly PresetValue[];

  /** The answer, piece by piece; `stream` and `chatText` also give reasoning and calls. Leaving the loop ends it. */
  generate(prompt: Prompt, options?: GenerateOptions): AsyncGenerator<string, void, void>;
  generateText(prompt: Prompt, options?: GenerateOptions): Promise<string>;
  readonly chat: {
    (messages: readonly Message[], options?: GenerateOptions): AsyncGenerator<string, void, void>;
    /** OpenAI's chat completions, as `blueshift serve` answers them. */
    readonly completions: ChatCompletions;
  };
  chatText(messages: readonly Message[], options?: GenerateOptions): Promise<Result & { content: string }>;
  generateTokens(prompt: Prompt, options?: GenerateOptions): AsyncGenerator<number, void, void>;
  generateTokenIds(prompt: Prompt, options?: GenerateOptions): Promise<{ tokenIds: number[]; stats: Stats }>;
  /** Any number of `token` events, and then one `done` or `error`. */
  stream(prompt: Prompt, options?: GenerateOptions): AsyncGenerator<StreamEvent, void, void>;
  /** The prompt's ids, and the logits after them with no sampling rule applied. */
  prefillWithLogits(
    prompt: Prompt,
    options?: ReadOptions & { adapter?: AdapterChoice },
  ): Promise<{ logits: Float32Array; tokens: number[]; seqLen: number }>;

  embed(text: string, options?: EmbedOptions): Promise<Embedding>;
  /** In the order given. The texts share steps, and do not affect each other. */
  embedBatch(texts: readonly string[], options?: EmbedOptions): Promise<Embedding[]>;
  /** A cross-encoder's score for each text as an answer to the query, in the order given. */
  rerank(query: string, texts: readonly string[], options?: RerankOptions): Promise<Relevance[]>;

  /** A sequence with no tokens. */
  createSequence(): Promise<Sequence>;
  /** Opens what `Snapshot.save` stored. One of another model is refused, and so is one whose adapter is not loaded. */
  loadSnapshot(name: string | URL): Promise<Snapshot>;
  snapshotFromBytes(bytes: Uint8Array | ArrayBuffer): Promise<Snapshot>;

  /** Loads a PEFT folder, a GGUF adapter or a Doppler manifest, for the calls that name it. */
  loadAdapter(
    name: string,
    source: ModelSource,
    options?: SourceOptions,
  ): Promise<AdapterInfo & Pick<Model, "storage" | "warnings">>;
  listAdapters(): Promise<AdapterInfo[]>;
  /** Frees the name at once, and the memory when the last reply, sequence or snapshot with the adapter has ended. */
  unloadAdapter(name: string): Promise<void>;

  /** Loads a small model onto the same device for `draft: "model"`, in place of any other. Its vocabulary must agree. */
  loadDraft(
    source: ModelSource,
    options?: DraftOptions,
  ): Promise<Pick<Model, "info" | "plan" | "storage" | "warnings">>;
  unloadDraft(): Promise<void>;

  /** The ids of a text, with nothing added. */
  encode(text: string): Promise<number[]>;
  decode(tokenIds: ArrayLike<number>): Promise<string>;
  /** How much of the context a prompt takes, with all that the chat template adds. */
  countTokens(prompt: Prompt, options?: PromptOptions): Promise<number>;

  /** Loads some experts of a layer ahead of their use. Where all experts are held anyway, this does nothing. */
  prefetchExperts(layer: number, experts: readonly number[]): Promise<void>;
  /** The same, and they stay until others of that layer are pinned. They must be fewer than `plan.cachedExperts`. */
  pinExperts(layer: number, experts: readonly number[]): Promise<void>;

  getStats(): Stats;
  /** Frees the model. Calls that are pending, and all later ones, fail with `unloaded`. */
  unload(): Promise<void>;
}
