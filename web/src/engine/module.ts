// Fetches and compiles a wasm module, and completes the memory of its instances.

import { BlueshiftError, messageOf } from "../errors.js";
import { node } from "../platform.js";

export async function compile(url: string): Promise<WebAssembly.Module> {
  const files = url.startsWith("file:") && node()?.getBuiltinModule("node:fs/promises");
  if (files) return WebAssembly.compile(await files.readFile(new URL(url)));
  try {
    const response = await fetch(url);
    const type = response.headers.get("content-type");
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    if (type?.startsWith("text/html")) throw new Error("the server sent a web page");
    // Only a streamed module gets into the browser's cache of compiled code, and only with this type.
    if (type === "application/wasm") return await WebAssembly.compileStreaming(response);
    return await WebAssembly.compile(await response.arrayBuffer());
  } catch (error) {
    if (error instanceof WebAssembly.CompileError) throw error;
    const remedy = "check the connection, and that the file is served there";
    throw new BlueshiftError("network", `cannot load ${url} (${messageOf(error)}); ${remedy}`);
  }
}

/** Puts back into a new instance the tables that `scripts/differences.ts` took out of its module. */
export function restoreTables(module: WebAssembly.Module, memory: WebAssembly.Memory): void {
  const [section] = WebAssembly.Module.customSections(module, "tables");
  const [bytes, words] = [new Uint8Array(section ?? new ArrayBuffer(0)), new Uint32Array(memory.buffer)];
  let read = 0;
  /** In LEB128. */
  const number = (): number => {
    const byte = bytes[read++]!;
    return byte < 128 ? byte : byte - 128 + 128 * number();
  };
  while (read < bytes.length) {
    const [start, length, width] = [number(), number(), number()];
    for (let column = 0; column < width; column++) {
      for (let [at, word] = [start + column, 0]; at < start + length; at += width) {
        const zigzag = number();
        words[at] = word += (zigzag >> 1) ^ -(zigzag & 1);
      }
    }
  }
}
