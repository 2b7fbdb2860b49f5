// What the engine needs of a model's files, wherever they are.

import type { ProgressDetail, StorageKind } from "../types.js";

export interface Reader {
  readonly size: number;
  /** Gives exactly `length` bytes. They are only looked at, and only until the next read. */
  read(offset: number, length: number): Promise<Uint8Array>;
}

/**
 * The name by which the only or first file of a `gguf` source is opened, whatever it is really called. A later part is
 * opened by the ending of its name, such as `-00002-of-00003.gguf`.
 */
export const GGUF = "model.gguf";

/** The engine opens the files that it needs, reads their headers, calls `download`, and then reads the rest. */
export interface Source {
  /** What errors call the model. */
  readonly name: string;
  readonly format: "gguf" | "folder";
  /** `undefined` if the model has no such file. Opening reads none of it. Readers stay valid until `close`. */
  open(name: string): Promise<Reader | undefined>;
  /** Counts the files that were opened. */
  measure(): Promise<{ totalBytes: number; downloadBytes: number; stored: boolean }>;
  /** Stores the files that were opened, if they are remote. Where that fails, reads still work, and `warning` says why. */
  download(report: (detail: Required<ProgressDetail>) => void): Promise<{ storage?: StorageKind; warning?: string }>;
  /** Frees handles, locks and memory. It never fails. */
  close(): Promise<void>;
}

export interface RemoteOptions {
  storage: "auto" | StorageKind;
  headers: [string, string][];
  /** The Hub's address, if it is not the usual one. */
  hub?: string;
  /** Ends whatever is pending, with the code `aborted`. */
  signal: AbortSignal;
  /** An incremental SHA-256, which WebCrypto lacks. `digest` gives lowercase hexadecimal, and ends it. */
  sha256: () => { update(bytes: Uint8Array): void; digest(): string };
}
