// One model's place in a store.
//
//     <hash of the id>/manifest       JSON: the id, the files, and whether they are all here and checked
//     <hash of the id>/<key>.<n>      piece n of a file; all but the last have PIECE_BYTES
//
// A key stands for a file's content. So a download resumes only into the same file, a new version of a model keeps
// the files that did not change, and two writers that have no lock still write the same bytes.

import { BlueshiftError } from "../errors.js";
import type { Quantization, StorageKind, StoredSnapshot } from "../types/index.js";
import type { Store } from "./store.js";

export const PIECE_BYTES = 4 * 2 ** 20;
const MANIFEST = "manifest";

export interface StoredFile {
  name: string;
  size: number;
  /** Hexadecimal. */
  key: string;
  /** Whether an RDRR manifest gave its size and key, so that it changes only with that. */
  listed?: boolean;
}

export interface Contents {
  format: "gguf" | "folder";
  /** Where the files of a Hub id came from. */
  hub?: { url: string; commit: string };
  files: StoredFile[];
  /** The names that the model is known to lack. */
  absent: string[];
  complete: boolean;
}

export interface Manifest extends Contents {
  version: 1;
  id: string;
  /** Of a model that was quantised here. `from` has the files that it was made of, which are not kept. */
  quantized?: { type: Quantization; version: number; from: Contents };
  /** Set if this is no model, but a snapshot in one file. */
  snapshot?: Pick<StoredSnapshot, "name" | "family" | "seqLen" | "savedAt">;
}

export interface Shelf {
  readonly kind: StorageKind;
  /** It is complete only if the files are still there. */
  manifest(): Promise<Manifest | undefined>;
  /** Also removes the files that it does not name. A complete model stays until another is complete. */
  save(manifest: Manifest): Promise<void>;
  /** How many bytes of each file are here, from its start on. */
  held(files: StoredFile[]): Promise<number[]>;
  read(file: StoredFile, offset: number, length: number): Promise<Uint8Array>;
  /** Keeps one piece, or the start of one. */
  write(file: StoredFile, offset: number, bytes: Uint8Array<ArrayBuffer>): Promise<void>;
  discard(file: StoredFile): Promise<void>;
  clear(): Promise<void>;
}

/** FNV-1a, since WebCrypto needs a secure context. A folder's URL is the same with and without its last slash. */
export function folderOf(id: string): string {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(id.replace(/\/(?=[?#]|$)/, ""))) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  }
  return hash.toString(16).padStart(16, "0");
}

export class StoreShelf implements Shelf {
  readonly kind: StorageKind;

  constructor(
    private readonly store: Store,
    private readonly folder: string,
  ) {
    this.kind = store.kind;
  }

  async manifest(): Promise<Manifest | undefined> {
    try {
      const manifest = JSON.parse(new TextDecoder().decode(await this.store.read(this.folder, MANIFEST))) as Manifest;
      if (manifest.version !== 1 || folderOf(manifest.id) !== this.folder) return undefined;
      const held = await this.held(manifest.files);
      manifest.complete &&= manifest.files.every((file, index) => held[index] === file.size);
      return manifest;
    } catch {
      return undefined; // Absent or damaged: the next download writes it anew.
    }
  }

  async save(manifest: Manifest): Promise<void> {
    const older = manifest.complete ? undefined : await this.manifest();
    const kept = older?.complete ? older.files : undefined;
    const keys = new Set([...manifest.files, ...(kept ?? [])].map((file) => file.key));
    if (!kept) await this.store.write(this.folder, MANIFEST, new TextEncoder().encode(JSON.stringify(manifest)));
    await this.removeWhere((name) => !name.startsWith(MANIFEST) && !keys.has(name.split(".")[0]!));
  }

  async held(files: StoredFile[]): Promise<number[]> {
    const sizes = await this.store.sizes(this.folder);
    return files.map((file) => {
      for (let offset = 0; ; offset += PIECE_BYTES) {
        const size = sizes.get(pieceAt(file, offset)) ?? 0;
        if (size !== PIECE_BYTES) return offset + size <= file.size ? offset + size : 0;
      }
    });
  }

  async read(file: StoredFile, offset: number, length: number): Promise<Uint8Array> {
    const first = Math.min(length, PIECE_BYTES - (offset % PIECE_BYTES));
    if (first === length) return length === 0 ? new Uint8Array() : this.readPiece(file, offset, length);
    const bytes = new Uint8Array(length);
    const reads = [];
    for (let done = 0, count = first; done < length; done += count, count = Math.min(PIECE_BYTES, length - done)) {
      reads.push(this.readPiece(file, offset + done, count).then((part) => bytes.set(part, done)));
    }
    await Promise.all(reads);
    return bytes;
  }

  private async readPiece(file: StoredFile, offset: number, length: number): Promise<Uint8Array> {
    const [name, start] = [pieceAt(file, offset), offset % PIECE_BYTES];
    const bytes = await this.store.read(this.folder, name, start, start + length).catch(() => undefined);
    if (bytes?.length === length) return bytes;
    // Without the piece the model is incomplete, and so the next load mends it.
    await this.store.remove(this.folder, name).catch(() => {});
    throw new BlueshiftError("storage", `the stored copy of ${file.name} was removed or damaged; load the model again`);
  }

  write(file: StoredFile, offset: number, bytes: Uint8Array<ArrayBuffer>): Promise<void> {
    return this.store.write(this.folder, pieceAt(file, offset), bytes);
  }

  discard(file: StoredFile): Promise<void> {
    return this.removeWhere((name) => name.startsWith(`${file.key}.`));
  }

  clear(): Promise<void> {
    return this.store.remove(this.folder);
  }

  private async removeWhere(isDoomed: (name: string) => boolean): Promise<void> {
    for (const name of (await this.store.sizes(this.folder)).keys()) {
      if (isDoomed(name)) await this.store.remove(this.folder, name);
    }
  }
}

function pieceAt(file: StoredFile, offset: number): string {
  return `${file.key}.${Math.floor(offset / PIECE_BYTES)}`;
}
