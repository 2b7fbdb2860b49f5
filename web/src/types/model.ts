// All that can be asked of a loaded model.

import type { EmbedOptions, Embedding, Relevance, RerankOptions } from "./embeddings.js";
import type { PresetValue } from "./inspecting.js";
import type { AdapterInfo, DeviceInfo, DraftOptions, ModelInfo } from "./loading.js";
import type { MemoryPlan, MemorySample } from "./memory.js";
import type { ChatCompletions } from "./openai.js";
import type { Message, Prompt, PromptOptions } from "./prompts.js";
import type { AdapterChoice, GenerateOptions, Result, Stats, StreamEvent } from "./replies.js";
import type { ReadOptions, Sequence, Snapshot } from "./sequences.js";
import type { ModelSource, SourceOptions, StorageKind } from "./sources.js";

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
  /** The log-probability of each token but the first, given those before it. Perplexity is `exp` of minus their mean. */
  score(
    tokenIds: ArrayLike<number>,
    options?: { adapter?: AdapterChoice; signal?: AbortSignal },
  ): Promise<Float32Array>;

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
  /** The text and the ids that a prompt comes to. A picture has all its tokens among the ids, and one in the text. */
  tokenize(prompt: Prompt, options?: PromptOptions): Promise<{ text: string; tokenIds: number[] }>;
  /** How much of the context a prompt takes, with all that the chat template adds. */
  countTokens(prompt: Prompt, options?: PromptOptions): Promise<number>;

  /** Loads some experts of a layer ahead of their use. Where all experts are held anyway, this does nothing. */
  prefetchExperts(layer: number, experts: readonly number[]): Promise<void>;
  /** The same, and they stay until others of that layer are pinned. They must be fewer than `plan.cachedExperts`. */
  pinExperts(layer: number, experts: readonly number[]): Promise<void>;

  /** Forgets what finished calls have left, so that the next one computes its whole prompt. Handles keep their state. */
  clearCache(): Promise<void>;
  getStats(): Stats;
  /** Frees the model. Calls that are pending, and all later ones, fail with `unloaded`. */
  unload(): Promise<void>;
}
