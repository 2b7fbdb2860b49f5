// A model that is not stored yet. It is read from the network until `download` has put it somewhere.

import { BlueshiftError } from "../errors.js";
import { lock } from "../storage/locks.js";
import { MEMORY_LIMIT_BYTES, openMemory } from "../storage/memory.js";
import { folderOf, type Manifest, type Shelf, StoreShelf } from "../storage/shelf.js";
import { whyNotStored } from "../storage/store.js";
import { download, Mender, type Report, survey } from "./download.js";
import type { Origin, RemoteFile } from "./remote-file.js";
import type { Original } from "./shrinking.js";
import type { Outcome, Reader, Source } from "./source.js";

export class FetchedSource implements Original {
  readonly format: Source["format"];
  private readonly opened = new Map<string, Promise<RemoteFile | undefined>>();
  private readonly memory = openMemory();
  /** Where each file is, once it is downloaded. */
  private readonly homes = new Map<RemoteFile, Shelf>();
  private readonly mender: Mender;
  private outcome?: Promise<Outcome>;

  constructor(
    readonly name: string,
    private readonly origin: Origin,
    private shelf: Shelf | undefined,
    private readonly signal: AbortSignal,
    /** If so, the files are on the shelf only to be quantised, and never count as a model. */
    private readonly isDraft = false,
  ) {
    this.format = origin.format;
    this.mender = new Mender(signal);
  }

  async open(name: string): Promise<Reader | undefined> {
    if (!this.opened.has(name)) this.opened.set(name, this.origin.find(name));
    const file = await this.opened.get(name);
    if (!file) return undefined;
    const read = async (offset: number, length: number) => {
      this.signal.throwIfAborted();
      return this.homes.get(file)?.read(file.about, offset, length) ?? file.read(offset, length, !this.outcome);
    };
    return { size: file.about.size, read };
  }

  async discard(name: string): Promise<boolean> {
    const file = await this.opened.get(name);
    return file !== undefined && this.mender.mend(file.about, this.homes.get(file), () => Promise.resolve(file));
  }

  async measure() {
    const { files, totalBytes } = await this.contents();
    const parts = await survey(files, this.shelf).catch(() => []);
    return { totalBytes, downloadBytes: parts.reduce((left, part) => left - part.held, totalBytes), stored: false };
  }

  download(report: Report): Promise<Outcome> {
    return (this.outcome ??= this.keep(report));
  }

  async manifest(): Promise<Manifest> {
    return (await this.contents()).manifest;
  }

  async vacate(report: Report): Promise<boolean> {
    const { shelf } = this;
    const { files, totalBytes } = await this.contents();
    if (!shelf || ![...this.homes.values()].includes(shelf) || needsStorage(files, totalBytes)) return false;
    this.shelf = undefined;
    this.homes.clear();
    await shelf.clear().catch(() => {});
    await (this.outcome = this.keep(report));
    return true;
  }

  close(): Promise<void> {
    this.opened.clear();
    return this.memory.remove("");
  }

  /** Tries the shelf, then memory, and else leaves the files where they are. */
  private async keep(report: Report): Promise<Outcome> {
    const { files, manifest, totalBytes } = await this.contents();
    const downloadTo = async (shelf: Shelf) => {
      await download(files, manifest, shelf, report, this.signal);
      for (const file of files) {
        this.homes.set(file, shelf);
        file.forget();
      }
    };

    let warning;
    if (this.shelf) {
      const release = await lock(folderOf(this.name), "download", this.signal);
      try {
        await downloadTo(this.shelf);
        return { storage: this.shelf.kind };
      } catch (error) {
        this.signal.throwIfAborted();
        if (error instanceof BlueshiftError && error.code !== "storage") throw error;
        await this.shelf.clear().catch(() => {});
        warning = `${this.name} is not stored, and will be downloaded again next time: ${whyNotStored(error)}.`;
      } finally {
        release();
      }
    }

    if (totalBytes <= MEMORY_LIMIT_BYTES) {
      await downloadTo(new StoreShelf(this.memory, folderOf(this.name)));
      return warning ? { warning } : { storage: "memory" };
    }
    if (needsStorage(files, totalBytes)) {
      const problem = "can be neither stored here nor read in parts, since its server ignores Range";
      throw new BlueshiftError("storage", `${this.name} ${problem}; free some storage, or serve it with ranges`);
    }
    return { warning };
  }

  private async contents() {
    const names = [...this.opened.keys()];
    const found = await Promise.all(this.opened.values());
    const files = found.filter((file) => file !== undefined);
    const manifest: Manifest = {
      version: 1,
      id: this.name,
      format: this.format,
      hub: this.origin.hub,
      files: files.map(({ about: { name, size, key, listed } }) => ({ name, size, key, listed })),
      absent: names.filter((_, index) => !found[index]),
      complete: !this.isDraft,
    };
    return { files, manifest, totalBytes: files.reduce((sum, file) => sum + file.about.size, 0) };
  }
}

/** Weights are not read in the order of the file, so without ranges each read would download it from its start. */
function needsStorage(files: RemoteFile[], totalBytes: number): boolean {
  const isCostly = (file: RemoteFile) => file.ignoresRanges && file.about.size > MEMORY_LIMIT_BYTES / 8;
  return totalBytes > MEMORY_LIMIT_BYTES && files.some(isCostly);
}
