// A folder or a GGUF file on disk, in Node. Its modules are asked for at run time, so that bundlers do not see them.

import type { FileHandle } from "node:fs/promises";
import { BlueshiftError, messageOf } from "../errors.js";
import { besideManifest, isNamedManifest, PEFT_FILE } from "./adapter.js";
import { isNamedGguf } from "./address.js";
import { localSource } from "./given.js";
import { ggufPath } from "./parts.js";
import { GGUF, type Kind, type Reader, type Source } from "./source.js";

export async function openPath(path: string, kind: Kind = "model"): Promise<Source> {
  const [fs, paths] = [process.getBuiltinModule("fs/promises"), process.getBuiltinModule("path")];
  const handles: FileHandle[] = [];
  const close = async () => void (await Promise.allSettled(handles.splice(0).map((handle) => handle.close())));

  async function open(file: string): Promise<Reader | undefined> {
    try {
      const status = await fs.stat(file);
      // Opening a pipe would wait for ever.
      if (!status.isFile()) throw new Error("it is not a regular file");
      const handle = await fs.open(file);
      handles.push(handle);
      const read = (offset: number, length: number) =>
        readExactly(handle, offset, length).catch((cause) => Promise.reject(unreadable(file, cause)));
      return { size: status.size, read };
    } catch (cause) {
      if (!["ENOENT", "ENOTDIR"].includes((cause as NodeJS.ErrnoException).code!)) throw unreadable(file, cause);
      // To call it absent would quietly drop a chat template or the end tokens.
      if (await fs.lstat(file).catch(() => false)) throw unreadable(file, "it is a link to nothing");
      return undefined;
    }
  }

  const isFolder = async (path: string) => (await fs.stat(path).catch(() => undefined))?.isDirectory();
  if (await isFolder(path)) {
    // If the folder is a link, its sibling lies beside what that leads to, or else beside the link.
    const openWithin = async (name: string) => {
      const [sibling, real] = [/^\.\.\/[^/]+/.exec(name)?.[0], await fs.realpath(path).catch(() => path)];
      return open(paths.join(sibling && (await isFolder(paths.join(real, sibling))) ? real : path, name));
    };
    return { ...localSource(path, "folder", openWithin), close };
  }
  const file = await open(path);
  if (!file) throw new BlueshiftError("not-found", `${path} does not exist; give a folder, a GGUF file or a Hub id`);
  if (kind === "adapter" && (PEFT_FILE.test(path) || isNamedManifest(path))) {
    const openBeside = async (name: string) => {
      const real = isNamedManifest(path) ? besideManifest(paths.basename(path), name) : name;
      return real === undefined ? undefined : open(paths.join(paths.dirname(path), real));
    };
    return { ...localSource(path, "folder", openBeside), close };
  }
  // The GGUF reader has the better words for a Git LFS pointer, and for a damaged file that was meant to be GGUF.
  const start = await file.read(0, Math.min(file.size, 32)).catch(() => undefined);
  if (!isNamedGguf(path) && !/^(GGUF|version https:\/\/git-lfs)/.test(new TextDecoder().decode(start))) {
    await close();
    throw new BlueshiftError(
      "invalid-model",
      `${path} is not a GGUF file; for safetensors or RDRR, give the ${kind}'s folder`,
    );
  }
  const openPart = async (name: string) => {
    if (name === GGUF) return file;
    const part = ggufPath(path, name);
    return part === undefined ? undefined : open(part);
  };
  return { ...localSource(path, "gguf", openPart), close };
}

async function readExactly(handle: FileHandle, offset: number, length: number): Promise<Uint8Array> {
  const bytes = new Uint8Array(length);
  for (let done = 0; done < length;) {
    const { bytesRead } = await handle.read(bytes, done, length - done, offset + done);
    if (bytesRead === 0) throw new Error("it has become shorter");
    done += bytesRead;
  }
  return bytes;
}

function unreadable(path: string, cause: unknown): BlueshiftError {
  return new BlueshiftError("io", `${path} cannot be read (${messageOf(cause)})`, { cause });
}
