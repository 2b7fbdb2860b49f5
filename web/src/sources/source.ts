// What the engine needs of a model's files, wherever they are.

import { BlueshiftError } from "../errors.js";
import type { ProgressDetail, Quantization, StorageKind } from "../types/index.js";

/** An adapter comes from the same places as a model, and has other files. */
export type Kind = "model" | "adapter";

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

/**
 * What a source knows a file as, of the model's folder or of a `sibling` beside that. Names come from the model's own
 * files, so one is refused if it could leave its folder, on any system or in a URL.
 */
export function nameWithin(name: string, sibling?: string): string {
  const isPlain = (part: string) => !/^[. ]*$|[/\\:\p{Cc}]/u.test(part);
  const [parts, place] = [name.split("/"), sibling === undefined ? name : `../${sibling}/${name}`];
  if (parts.every(isPlain) && (sibling === undefined || isPlain(sibling))) return place;
  const problem = `the file name ${JSON.stringify(place.slice(0, 200))} leaves the model's folder`;
  throw new BlueshiftError("invalid-model", `${problem}; do not trust this model`);
}

/** A GGUF file whose bytes are computed when they are read. */
export interface Quantized extends Reader {
  read(offset: number, length: number): Promise<Uint8Array<ArrayBuffer>>;
}

/** Gives the opened model in the type that was asked for. It is to be read from start to end. */
export type Quantizer = () => Promise<Quantized>;

export interface Outcome {
  storage?: StorageKind;
  /** Why the model is not stored. Reads still work. */
  warning?: string;
  /** The quantised model, which is to be loaded in place of this one. It lives as long as this one does. */
  successor?: Source;
}

/** The engine opens the files that it needs, reads their headers, calls `download`, and then reads the rest. */
export interface Source {
  /** What errors call the model. */
  readonly name: string;
  readonly format: "gguf" | "folder";
  /** Whether these files are already the quantised form that was asked for. */
  readonly isQuantized?: boolean;
  /** Whether a vision tower's file comes with them, as `mmproj.ts` names it. */
  readonly hasMmproj?: boolean;
  /**
   * `undefined` if the model has no such file. Opening reads none of it. Readers stay valid until `close`.
   * A file of a folder beside the model's own is `../folder/name`.
   */
  open(name: string): Promise<Reader | undefined>;
  /** Drops a file that has proved damaged, and says whether it was fetched anew, which is done once. */
  discard(name: string): Promise<boolean>;
  /** Counts the files that were opened. */
  measure(): Promise<{ totalBytes: number; downloadBytes: number; stored: boolean }>;
  /** Stores the files that were opened, if they are remote; or their quantised form, if that was asked for. */
  download(report: (detail: Required<ProgressDetail>) => void, quantize?: Quantizer): Promise<Outcome>;
  /** Frees handles, locks and memory. It never fails. */
  close(): Promise<void>;
}

export interface RemoteOptions {
  /** A model by default. */
  kind?: Kind;
  storage: "auto" | StorageKind;
  quantize?: Quantization;
  headers: [string, string][];
  /** The Hub's address, if it is not the usual one. */
  hub?: string;
  /** Ends whatever is pending, with the code `aborted`. */
  signal: AbortSignal;
  /** An incremental SHA-256, which WebCrypto lacks. `digest` gives lowercase hexadecimal, and ends it. */
  sha256: () => { update(bytes: Uint8Array): void; digest(): string };
}
