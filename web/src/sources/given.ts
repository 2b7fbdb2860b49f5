// Files that the caller already has: blobs, picked files and range readers.

import { BlueshiftError, messageOf } from "../errors.js";
import type { ModelSource, RangeReader } from "../types.js";
import { isNamedGguf } from "./address.js";
import { endingOf, ggufPath, isLaterPart } from "./parts.js";
import { GGUF, type Reader, type Source } from "./source.js";

export interface Gathered {
  name: string;
  format: Source["format"];
  files: Map<string, Blob | RangeReader>;
}

type Entry = [path: string, file: Blob | RangeReader];

const CONFIG = "config.json";

/** Finds the one model in what the caller gave. */
export function gather(source: Exclude<ModelSource, string | URL>): Gathered {
  if (isFile(source)) return single(["name" in source ? String(source.name) : "the GGUF file", source]);
  // Hidden files include the `._name` twins that macOS leaves on other disks.
  const entries = entriesOf(source).filter(([path]) => !baseName(path).startsWith("."));
  if (entries.length === 0) throw invalid("no file was given; choose a GGUF file or a model's folder");

  const ggufs = entries.filter(([path]) => isNamedGguf(path) && !baseName(path).includes("mmproj"));
  const roots = entries.flatMap(([path]) => (baseName(path) === CONFIG ? [path.slice(0, -CONFIG.length)] : []));
  const weights = entries.filter(([path]) => path.endsWith(".safetensors"));
  const whole = roots.filter((root) => weights.some(([path]) => path === root + baseName(path)));
  if (whole.length === 0 && ggufs.length > 0) return gatherGguf(ggufs);

  const candidates = (whole.length > 0 ? whole : roots).sort((a, b) => a.length - b.length);
  const root = candidates[0];
  if (root === undefined) {
    if (entries.length === 1 && weights.length === 0) return single(entries[0]!);
    const remedy = `choose the model's whole folder, with ${CONFIG}, the weights and tokenizer.json`;
    throw invalid(`there is no GGUF file and no ${CONFIG} among ${some(entries.map(([path]) => path))}; ${remedy}`);
  }
  // Folders below a model's own, such as a trainer's checkpoints, are part of it.
  if (candidates.slice(1).some((other) => other === root || !other.startsWith(root))) {
    throw several(candidates.map((folder) => folder + CONFIG));
  }
  const inside = entries.filter(([path]) => path.startsWith(root));
  const files = new Map(inside.map(([path, file]) => [path.slice(root.length), file]));
  return { name: root.slice(0, -1) || "the given files", format: "folder", files };
}

/** One GGUF file, or the parts of one model. If the first part is absent, the engine says so. */
function gatherGguf(ggufs: Entry[]): Gathered {
  const firsts = ggufs.filter(([path]) => !isLaterPart(path));
  if (firsts.length > 1) throw several(firsts.map(([path]) => path));
  const first = firsts[0] ?? ggufs[0]!;
  const model = single(first);
  for (const [path, file] of ggufs.filter((entry) => entry !== first)) {
    const ending = endingOf(path)!;
    if (ggufPath(first[0], ending) !== path) throw several([first[0], path]);
    model.files.set(ending, file);
  }
  return model;
}

function entriesOf(source: unknown): Entry[] {
  if (typeof source !== "object" || !source || ArrayBuffer.isView(source) || source instanceof ArrayBuffer) {
    throw invalid("a model is a Hub id, a URL, a Blob, a list of Files or a range reader; bytes go in a Blob");
  }
  const isList = Symbol.iterator in source && !(source instanceof Map);
  const entries: [string, unknown][] = isList
    ? Array.from(source as Iterable<File | null>, (file) => [file?.webkitRelativePath || (file?.name ?? ""), file])
    : source instanceof Map
      ? [...(source as Map<string, unknown>)]
      : Object.entries(source);
  return entries.map(([path, file]) => {
    if (isFile(file)) return [path, file];
    const what = isList ? "an item of the list" : JSON.stringify(path);
    throw invalid(`${what} is neither a Blob nor a range reader, which has a whole \`size\` and a method \`read\``);
  });
}

function isFile(value: unknown): value is Blob | RangeReader {
  const { size, read } = (value ?? {}) as Partial<RangeReader>;
  return value instanceof Blob || (typeof read === "function" && Number.isSafeInteger(size) && size! >= 0);
}

const single = ([name, file]: Entry): Gathered => ({
  name: name || "the GGUF file",
  format: "gguf",
  files: new Map([[GGUF, file]]),
});
const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);
const some = (paths: string[]) => paths.slice(0, 8).join(", ") + (paths.length > 8 ? " and more" : "");
const invalid = (message: string) => new BlueshiftError("invalid-input", message);
const several = (paths: string[]) => invalid(`there are several models (${some(paths)}); choose one`);

export function blobReader(blob: Blob): Reader {
  return {
    size: blob.size,
    async read(offset, length) {
      try {
        return new Uint8Array(await blob.slice(offset, offset + length).arrayBuffer());
      } catch (cause) {
        const name = "name" in blob ? String(blob.name) : "a blob";
        const remedy = "if it was changed or moved, choose it again";
        throw new BlueshiftError("io", `${name} cannot be read (${messageOf(cause)}); ${remedy}`, { cause });
      }
    },
  };
}

export function openGiven(name: string, format: Source["format"], files: Map<string, Reader>): Source {
  return localSource(name, format, (file) => Promise.resolve(files.get(file)));
}

/** A source that has nothing to download. */
export function localSource(name: string, format: Source["format"], open: Source["open"]): Source {
  const opened = new Map<string, Promise<Reader | undefined>>();
  return {
    name,
    format,
    open: (file) => opened.get(file) ?? opened.set(file, open(file)).get(file)!,
    async measure() {
      const totalBytes = (await Promise.all(opened.values())).reduce((sum, reader) => sum + (reader?.size ?? 0), 0);
      return { totalBytes, downloadBytes: 0, stored: true };
    },
    download: () => Promise.resolve({}),
    close: () => Promise.resolve(),
  };
}
