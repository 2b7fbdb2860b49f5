// How a model is loaded, and what is known of it.

import type { MemoryPlan } from "./memory.js";
import type { ModelSource, Quantization, SourceOptions } from "./sources.js";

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
  /** Only WebGPU's default limits, and no optional feature. */
  gpuBaseline?: boolean;
  /** The most tokens in a prompt and its reply. The default is the model's own, or as much as fits. */
  context?: number;
  /** How attention's keys and values are stored. `q8_0` takes 56% of the memory of `f16`, the default. */
  kvType?: "f16" | "f32" | "q8_0";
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
  imageTokens?: number;
  /** Jinja source, in place of the model's own chat template. A call's `chatTemplate` wins over it. */
  chatTemplate?: string;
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

/** Makes `verify` measure a model against another version of it. The other options hold for both, but for `quantize`. */
export interface CompareOptions extends Omit<LoadOptions, "mmproj"> {
  /** The reference, such as the model before it was quantised. */
  against: ModelSource;
  /** What both read, up to 512 tokens. The default is a paragraph of our own. */
  text?: string;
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
  /** How many experts a layer has, and which layers have them. */
  experts: number;
  expertLayers: number[];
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
