// Brings a model's files onto a shelf. They count only once all are whole and checked.

import { BlueshiftError } from "../errors.js";
import { type Manifest, PIECE_BYTES, type Shelf, type StoredFile } from "../storage/shelf.js";
import type { ProgressDetail } from "../types/index.js";
import type { RemoteFile } from "./remote-file.js";

const REPORT_EVERY_MS = 100;
const SPEED_OVER_MS = 3000;

export type Report = (detail: Required<ProgressDetail>) => void;

/** A file, and how much of it need not be downloaded. */
interface Part {
  file: RemoteFile;
  held: number;
  checked: boolean;
}

export async function survey(files: RemoteFile[], shelf: Shelf | undefined): Promise<Part[]> {
  const stored = await shelf?.manifest();
  const held = await shelf?.held(files.map((file) => file.about));
  return files.map((file, index) => {
    const checked = stored?.complete === true && stored.files.some(({ key }) => key === file.about.key);
    return { file, checked, held: checked || file.about.resumable ? (held?.[index] ?? 0) : 0 };
  });
}

/** The files count as a model at the end only if `manifest` is complete. */
export async function download(
  files: RemoteFile[],
  manifest: Manifest,
  shelf: Shelf,
  report: Report,
  signal: AbortSignal,
): Promise<void> {
  const parts = await survey(files, shelf);
  const meter = new Meter(parts, report);
  await shelf.save({ ...manifest, complete: false });
  for (const part of parts.filter(({ checked }) => !checked)) {
    const { file } = part;
    // The way here, or what an earlier visit left, may be what is wrong, so there is a second try.
    for (let isFirst = true; ; isFirst = false) {
      meter.note(part, 0);
      if (await copy(file, part.held, shelf, signal, (bytes) => meter.note(part, bytes))) break;
      await shelf.discard(file.about);
      file.forget();
      if (!isFirst) throw file.corrupt();
      part.held = 0;
    }
  }
  if (manifest.complete) await shelf.save(manifest);
  meter.tell();
}

/** Replaces the stored files that the engine finds damaged, each once. Without one, a model does not count. */
export class Mender {
  private readonly tried = new Set<string>();

  constructor(private readonly signal: AbortSignal) {}

  async mend(stored: StoredFile, shelf: Shelf | undefined, find: () => Promise<RemoteFile | undefined>) {
    await shelf?.discard(stored);
    if (this.tried.has(stored.name)) return false;
    this.tried.add(stored.name);
    const file = await find().catch(({ code, message }: BlueshiftError) => {
      throw new BlueshiftError(code, `the stored copy of ${stored.name} was damaged, and ${message}`);
    });
    if (file?.about.key !== stored.key) return false;
    file.forget();
    if (!shelf || (await copy(file, 0, shelf, this.signal, () => {}))) return true;
    await shelf.discard(stored);
    return false;
  }
}

/** Stores a file from `held` on, and says whether the whole has the right hash. */
async function copy(file: RemoteFile, held: number, shelf: Shelf, signal: AbortSignal, note: (bytes: number) => void) {
  const { about } = file;
  const hash = file.hasher();
  let offset = held - (held % PIECE_BYTES);
  for (let hashed = 0; about.sha256 && hashed < offset; hashed += PIECE_BYTES) {
    signal.throwIfAborted();
    hash.update(await shelf.read(about, hashed, PIECE_BYTES));
  }

  const newPiece = () => new Uint8Array(Math.min(PIECE_BYTES, about.size - offset));
  let piece = newPiece();
  let filled = held - offset;
  piece.set(await shelf.read(about, offset, filled));
  hash.update(piece.subarray(0, filled));

  // One piece is written while the next arrives.
  let writing = Promise.resolve();
  const flush = async () => {
    await writing;
    writing = shelf.write(about, offset, piece.subarray(0, filled));
    writing.catch(() => {}); // It is awaited later.
    offset += filled;
    [piece, filled] = [newPiece(), 0];
  };
  try {
    await file.transfer(held, about.size, async (chunk) => {
      while (chunk.length > 0) {
        const part = chunk.subarray(0, piece.length - filled);
        chunk = chunk.subarray(part.length);
        piece.set(part, filled);
        hash.update(part);
        filled += part.length;
        if (filled === piece.length) await flush();
        note(part.length);
      }
    });
  } finally {
    // After a failure too, so that the next load resumes at the very byte.
    if (filled > 0) await flush();
    await writing;
  }
  return hash.matches();
}

/** Counts bytes, and reports them now and then with the speed of the last seconds. */
class Meter {
  private readonly samples = [{ time: performance.now(), received: 0 }];
  private received = 0;
  private reportedAt = -Infinity;
  private file: string;

  constructor(
    private readonly parts: Part[],
    private readonly report: Report,
  ) {
    this.file = parts[0]?.file.about.path ?? "";
  }

  note(part: Part, bytes: number): void {
    part.held += bytes;
    this.received += bytes;
    this.file = part.file.about.path;
    if (performance.now() - this.reportedAt >= REPORT_EVERY_MS) this.tell();
  }

  /** Reports at once. */
  tell(): void {
    const { samples, received, parts, file } = this;
    const time = (this.reportedAt = performance.now());
    while (samples[1] && time - samples[1].time > SPEED_OVER_MS) samples.shift();
    const bytesPerSecond = ((received - samples[0]!.received) * 1000) / Math.max(time - samples[0]!.time, 1);
    samples.push({ time, received });
    const loaded = parts.reduce((sum, part) => sum + part.held, 0);
    const total = parts.reduce((sum, part) => sum + part.file.about.size, 0);
    this.report({ loaded, total, file, bytesPerSecond });
  }
}
