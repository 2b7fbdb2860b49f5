// Fetches and compiles a wasm module.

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
