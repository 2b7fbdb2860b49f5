// What the wasm module of `crates/web` exports. Its calls throw `{ code, message }`.

import type { ErrorCode } from "../errors.js";
import type { MemoryPlan, MemoryReport, MemorySample } from "../memory.js";
import type { Token } from "../protocol.js";
import type { Quantized, Reader } from "../sources/source.js";
import type { ModelInfo, Quantization, Result } from "../types.js";

export interface Failure {
  code: ErrorCode;
  message: string;
}

export interface Files {
  gguf?: Reader;
  open(name: string): Promise<Reader | undefined>;
  discard(name: string): Promise<boolean>;
  sibling(name: string): Files;
}

export interface Gpu {
  readonly device: GPUDevice;
}

export type Report = (done: number, total: number, isVerifying: boolean) => void;

export interface Loader {
  useGpu(gpu: Gpu): void;
  budget(bytes: number): void;
  quantize(type: Quantization): void;
  rehearse(): Promise<{ model: ModelInfo; plan?: MemoryPlan; problem?: Failure }>;
  checkTokenizer(): Promise<void>;
  load(report: Report): Promise<Model>;
  quantized(report: Report): Promise<Quantized>;
}

export interface Model {
  readonly hasTokenizer: boolean;
  plan(): MemoryPlan;
  memory(): MemoryReport;
  timeline(): MemorySample[];
  keepExperts(json: string): Promise<void>;
  cacheBytes(tokens: number): number;
  encode(json: string): Uint32Array;
  decode(json: string): string;
  tokenize(json: string): Uint32Array;
  logits(ids: Uint32Array, goOn: () => Promise<boolean>): Promise<Float32Array>;
  reply(json: string, report: Report): Reply;
}

export interface Reply {
  readonly running: boolean;
  readonly mostTokens: number;
  cancel(): void;
  step(): Promise<Token | undefined>;
  /** Frees the reply too. */
  finish(): Promise<Result>;
  free(): void;
}

export interface Bindings {
  (options: { module_or_path: WebAssembly.Module; memory?: WebAssembly.Memory }): Promise<{
    memory: WebAssembly.Memory;
  }>;
  Loader: new (files: Files, threads: number, cacheType: string, context?: number, memoryBytes?: number) => Loader;
  Sha256: new () => { update(bytes: Uint8Array): void; digest(): string };
  /** In the `main` variant. */
  Gpu: { open(discrete: boolean, integerDots: boolean): Promise<Gpu> };
  /** In the `threads` variant. It ends only by a trap, which `abandonThread` then reports. */
  lendThread(): void;
  abandonThread(): void;
}

/** The build wraps wasm-bindgen's output in such a function, so that each call makes bindings for a new instance. */
export type CreateBindings = (scope: {
  reportPanic: (message: string) => void;
  queueMicrotask: (task: () => void) => void;
}) => Bindings;
