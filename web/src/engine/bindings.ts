// What the wasm module of `crates/web` exports. Its calls throw a `Failure`.

import type { Failure } from "../errors.js";
import type { Rgba } from "../pictures/decode.js";
import type { Input } from "../pictures/gather.js";
import type { Reading, Token } from "../protocol.js";
import type { Quantized, Reader } from "../sources/source.js";
import type {
  AdapterInfo,
  ChatCompletion,
  ChatCompletionChunk,
  Comparison,
  Embedding,
  MemoryPlan,
  MemoryReport,
  MemorySample,
  ModelInfo,
  PresetValue,
  Quantization,
  Relevance,
  Result,
  Verification,
} from "../types/index.js";

export interface Files {
  gguf?: Reader;
  mmproj?: Files;
  open(name: string): Promise<Reader | undefined>;
  discard(name: string): Promise<boolean>;
  sibling(name: string): Files;
}

export interface Gpu {
  readonly device: GPUDevice;
}

export type Report = (done: number, total: number, isVerifying: boolean) => void;

export interface Loader {
  /** It comes before the other settings. `read` gives a string if it has failed. */
  preset(
    name: string,
    json: string | undefined,
    read: (location: string) => Promise<Uint8Array | string | undefined>,
  ): Promise<PresetValue[]>;
  kvType(type: string): void;
  keepFiles(): void;
  useGpu(gpu: Gpu): void;
  budget(bytes: number): void;
  prefixCache(bytes: number): void;
  deterministic(): void;
  imageTokens(most: number): void;
  chatTemplate(source: string): void;
  quantize(type: Quantization): void;
  rehearse(): Promise<{ model: ModelInfo; plan?: MemoryPlan; problem?: Failure }>;
  checkTokenizer(): Promise<void>;
  load(report: Report): Promise<Model>;
  verify(report: Report): Promise<Verification>;
  selfCheck(): Promise<Verification>;
  quantized(report: Report): Promise<Quantized>;
}

/** It resolves on an abort, and else after the call, which frees what listens to it. */
export type Aborted = Promise<void>;

export interface Model {
  readonly hasTokenizer: boolean;
  plan(): MemoryPlan;
  memory(): MemoryReport;
  timeline(): MemorySample[];
  keepExperts(json: string): Promise<void>;
  cacheBytes(tokens: number): number;
  encode(json: string): Uint32Array;
  decode(json: string): string;
  tokenize(input: Input<Rgba>): Uint32Array;
  tokenized(input: Input<Rgba>): { text: string; tokenIds: number[] };
  score(json: string, aborted: Aborted): Promise<Float32Array>;
  /** Takes the other model over. */
  compare(other: Model, json: string): Promise<Comparison>;
  clearCache(): void;
  logits(input: Input<Rgba>, aborted: Aborted): Promise<Float32Array>;
  embed(json: string, aborted: Aborted): Promise<Embedding[]>;
  rerank(json: string, aborted: Aborted): Promise<Relevance[]>;
  reply(input: Input<Rgba>, report: Report, aborted: Aborted): Reply;
  replyAfter(input: Input<Rgba>, report: Report, aborted: Aborted, after: Snapshot): Reply;
  complete(input: Input<Rgba>, aborted: Aborted): Completion;
  sequence(): Sequence;
  snapshotFromBytes(bytes: Uint8Array): Promise<Snapshot>;
  loadAdapter(name: string, files: Files): Promise<AdapterInfo>;
  adapters(): AdapterInfo[];
  unloadAdapter(name: string): void;
  /** Takes the draft model over, even if it refuses it. */
  setDraft(draft?: Model): void;
  free(): void;
}

/** While it reads, none of its other methods may be called. */
export interface Sequence {
  tokens(start: number): Uint32Array;
  read(input: Input<Rgba>, gives: Reading, aborted: Aborted): Promise<Float32Array>;
  reset(): void;
  setAdapter(json: string): void;
  snapshot(): Snapshot;
  restore(snapshot: Snapshot): void;
  free(): void;
}

export interface Snapshot {
  tokens(): Uint32Array;
  toBytes(): Promise<Uint8Array<ArrayBuffer>>;
  free(): void;
}

export interface Reply {
  readonly running: boolean;
  readonly mostTokens: number;
  step(): Promise<Token | undefined>;
  /** Frees the reply too. */
  finish(): Promise<Result>;
  free(): void;
}

export interface Completion {
  readonly running: boolean;
  readonly streamed: boolean;
  /** Gives chunks only if it is streamed. After an abort it fails. */
  step(): Promise<ChatCompletionChunk | undefined>;
  /** `result` is that of the first choice. */
  finish(): Promise<{ response: ChatCompletion | null; result: Result }>;
  free(): void;
}

/** Says which tokens may come next in one reply. */
export interface Guide {
  mask(): Uint32Array | undefined;
  /** Says whether the reply is complete. */
  push(id: number): boolean;
  free(): void;
}

export interface GuideMaker {
  guide(kind: string, source: string, stripsSpace: boolean, endTokens: Uint32Array): Guide;
}

/** The bytes of all tokens, and the length of each. */
export type Vocabulary = [bytes: Uint8Array, lengths: Uint32Array];

/** Each module's bindings make one instance of it. */
interface Starter {
  (options: { module_or_path: WebAssembly.Module; memory?: WebAssembly.Memory }): Promise<{
    memory: WebAssembly.Memory;
  }>;
  initSync(options: { module: WebAssembly.Module }): { memory: WebAssembly.Memory };
  /** The first call, since no code may run until the tables are restored. */
  reportPanics(): void;
}

/** What the module of `crates/web-grammar` exports. */
export interface GrammarBindings extends Starter {
  GuideMaker: new (...vocabulary: Vocabulary) => GuideMaker;
}

export interface Bindings extends Starter {
  Loader: new (files: Files, threads: number, context?: number, memoryBytes?: number) => Loader;
  isAdapter(files: Files): Promise<boolean>;
  Sha256: new () => { update(bytes: Uint8Array): void; digest(): string };
  /** In the `main` variant. */
  Gpu: { open(discrete: boolean, integerDots: boolean, baseline: boolean): Promise<Gpu> };
  /** In the `threads` variant. It ends only by a trap, which `abandonThread` then reports. */
  lendThread(): void;
  abandonThread(): void;
}

/** The build wraps wasm-bindgen's output in such a function, so that each call makes bindings for a new instance. */
export type CreateBindings<T> = (scope: {
  reportPanic: (message: string) => void;
  queueMicrotask?: (task: () => void) => void;
  nextTask?: () => Promise<void>;
  guideMaker?: (...vocabulary: Vocabulary) => GuideMaker;
}) => T;
