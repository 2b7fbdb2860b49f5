// Files that the caller already has: blobs, picked files and range readers.

import { BlueshiftError, messageOf } from "../errors.js";
import type { ModelSource, RangeReader } from "../types/index.js";
import { isNamedManifest, PEFT_SETTINGS } from "./adapter.js";
import { isNamedGguf } from "./address.js";
import { isNamedMmproj } from "./mmproj.js";
import { endingOf, ggufPath, isLaterPart } from "./parts.js";
import { isNamedShard, RDRR_MANIFEST } from "./rdrr.js";
import { GGUF, type Reader, type Source } from "./source.js";

interface Gathered {
  name: string;
  format: Source["format"];
  files: Map<string, Blob | RangeReader>;
  /** The vision tower of a GGUF model, if just one was given with it. */
  mmproj?: Blob | RangeReader;
}

type Entry = [path: string, file: Blob | RangeReader];

const CONFIG = "config.json";

/** Finds the one model in what the caller gave. */
export function gather(source: Exclude<ModelSource, string | URL>): Gathered {
  if (isFile(source)) return single([nameOf(source), source]);
  const entries = visibleEntries(source);
  if (entries.length === 0) throw invalid("no file was given; choose a GGUF file or a model's folder");

  const ggufs = entries.filter(([path]) => isNamedGguf(path) && !isNamedMmproj(path));
  const paths = entries.map(([path]) => path);
  const foldersWith = (pattern: RegExp) => new Set(paths.filter((path) => pattern.test(path)).map(folderOf));
  const [configs, manifests] = [foldersWith(/(^|\/)config\.json$/), foldersWith(/(^|\/)manifest\.json$/)];
  const weighted = foldersWith(/\.safetensors$/);
  const sharded = [...foldersWith(/\.bin$/)].filter((root) => manifests.has(root));
  // An RDRR model with no shards has those of a folder beside it.
  const borrowers = [...manifests].filter(
    (root) => !sharded.includes(root) && sharded.some((other) => parentOf(other) === parentOf(root)),
  );
  const whole = borrowers.length > 0 ? borrowers : [...sharded, ...[...configs].filter((root) => weighted.has(root))];
  if (whole.length === 0 && ggufs.length > 0) {
    const towers = entries.filter(([path]) => isNamedGguf(path) && isNamedMmproj(path));
    return { ...gatherGguf(ggufs), ...(towers.length === 1 && { mmproj: towers[0]![1] }) };
  }

  const candidates = [...new Set(whole.length > 0 ? whole : [...configs, ...manifests])];
  const root = candidates.sort((a, b) => a.length - b.length)[0];
  if (root === undefined) {
    if (entries.length === 1 && weighted.size === 0 && !isNamedShard(paths[0]!)) return single(entries[0]!);
    const remedy = `choose the model's whole folder, with ${CONFIG} or ${RDRR_MANIFEST}, the weights and tokenizer.json`;
    throw invalid(`there is no GGUF file and no ${CONFIG} among ${some(paths)}; ${remedy}`);
  }
  // Folders below a model's own, such as a trainer's checkpoints, are part of it.
  const marker = (folder: string) => folder + (configs.has(folder) ? CONFIG : RDRR_MANIFEST);
  const twice = paths.filter((path) => path === marker(root));
  if (twice.length > 1) throw several(twice);
  if (candidates.some((other) => !other.startsWith(root))) throw several(candidates.map(marker));

  const files: Gathered["files"] = new Map();
  const parent = borrowers.length > 0 ? parentOf(root) : root;
  for (const [path, file] of entries.filter(([path]) => path.startsWith(root) || path.startsWith(parent))) {
    files.set(path.startsWith(root) ? path.slice(root.length) : `../${path.slice(parent.length)}`, file);
  }
  return { name: root.slice(0, -1) || "the given files", format: "folder", files };
}

/** Finds the one adapter in what the caller gave. */
export function gatherAdapter(source: Exclude<ModelSource, string | URL>): Gathered {
  const entries = isFile(source) ? [[nameOf(source), source] satisfies Entry] : visibleEntries(source);
  const paths = entries.map(([path]) => path);
  const named = (name: string) => paths.filter((path) => baseName(path) === name);
  const ggufs = entries.filter(([path]) => isNamedGguf(path));
  const jsons = ggufs.length > 0 ? [] : paths.filter(isNamedManifest);
  const markers = [named(PEFT_SETTINGS), named(RDRR_MANIFEST), jsons].find((found) => found.length > 0);
  if (!markers) {
    if (ggufs.length > 0) return gatherGguf(ggufs);
    if (entries.length === 1 && !paths[0]!.endsWith(".safetensors")) return single(entries[0]!);
    const remedy = `choose the adapter's whole folder, with ${PEFT_SETTINGS} or a manifest, or its GGUF file`;
    throw invalid(`there is no adapter among the files (${some(paths)}); ${remedy}`);
  }
  // Folders below an adapter's own, such as a trainer's checkpoints, are part of it.
  const [marker, ...others] = markers.sort((a, b) => folderOf(a).length - folderOf(b).length) as [string, ...string[]];
  const root = folderOf(marker);
  if (others.some((other) => folderOf(other) === root || !other.startsWith(root))) {
    throw invalid(`there are several adapters (${some(markers)}); choose one`);
  }
  const nameInside = (path: string) =>
    path === marker && isNamedManifest(path) ? RDRR_MANIFEST : path.slice(root.length);
  const inside = entries.filter(([path]) => path.startsWith(root));
  const files = new Map(inside.map(([path, file]) => [nameInside(path), file]));
  return { name: root.slice(0, -1) || "the given files", format: "folder", files };
}

export function gatherMmproj(source: Exclude<ModelSource, string | URL>): Gathered {
  const entries = isFile(source) ? [[nameOf(source), source] satisfies Entry] : visibleEntries(source);
  if (entries.length !== 1) throw invalid(`mmproj is ${entries.length} files, and must be one GGUF file`);
  return single(entries[0]!);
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

/** Hidden files include the `._name` twins that macOS leaves on other disks. */
function visibleEntries(source: unknown): Entry[] {
  return entriesOf(source).filter(([path]) => !baseName(path).startsWith("."));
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
const nameOf = (file: Blob | RangeReader) => ("name" in file ? String(file.name) : "");
const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);
const folderOf = (path: string) => path.slice(0, path.lastIndexOf("/") + 1);
const parentOf = (folder: string) => (folder ? folderOf(folder.slice(0, -1)) : "../");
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
    discard: () => Promise.resolve(false),
    download: () => Promise.resolve({}),
    close: () => Promise.resolve(),
  };
}
