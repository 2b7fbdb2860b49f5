/// <reference lib="esnext.disposable" preserve="true" />
// Texts that are read step by step, and their snapshots.

import type { Prompt, PromptOptions } from "./prompts.js";
import type { AdapterChoice } from "./replies.js";
import type { StorageKind } from "./sources.js";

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
