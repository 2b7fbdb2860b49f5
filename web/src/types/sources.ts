// Where a model comes from, and what is stored of it.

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

export interface StoredModel {
  /** What `load` and `removeModel` take: its Hub id or URL, with an ending such as `#q8_0` if it was quantised here. */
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
  /** What `loadSnapshot` and `removeSnapshot` take. */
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
