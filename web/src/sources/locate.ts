// Tells a Hub id from a URL and from a path. It runs on the caller's thread, which alone knows the page's address.

import { BlueshiftError } from "../errors.js";
import { isNamedGguf, parseHubId } from "./address.js";

export function locate(source: string | URL): { remote: string } | { path: string } {
  const text = String(source).trim();
  const base = globalThis.document?.baseURI ?? globalThis.location?.href;
  const node = typeof globalThis.process?.getBuiltinModule === "function" ? process : undefined;

  if (node && text && !/^(https?|blob|data):/i.test(text)) {
    const path = /^file:/i.test(text) ? pathOfUrl(text) : node.getBuiltinModule("path").resolve(text);
    // As on the command line, a folder that exists goes before a Hub id of the same spelling.
    if (node.getBuiltinModule("fs").existsSync(path) || !(base || parseHubId(text))) return { path };
  }
  if (parseHubId(text)) return { remote: text };

  const isUrl = /^(https?:|\.{0,2}\/)/i.test(text) || isNamedGguf(text);
  const url = isUrl && URL.canParse(text, base) ? new URL(text, base) : undefined;
  if (url && /^https?:$/.test(url.protocol)) return { remote: url.href };
  const remedy = /^(file|blob|data):/i.test(url?.href ?? text)
    ? "serve the model over HTTP, or pass its File or Blob"
    : "write owner/name, or a URL that starts with https://, / or ./";
  const shown = JSON.stringify(text.slice(0, 200));
  throw new BlueshiftError("invalid-input", `${shown} is neither a Hub id nor an HTTP URL; ${remedy}`);
}

export function pathOfUrl(url: string): string {
  try {
    return process.getBuiltinModule("url").fileURLToPath(url);
  } catch (cause) {
    throw new BlueshiftError("invalid-input", `${url} is not the URL of a file on this machine`, { cause });
  }
}
