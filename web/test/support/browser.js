// Chromium, and a file server for it.

import { createReadStream, existsSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";
import { chromium } from "playwright-core";

const TYPES = {
  ".css": "text/css",
  ".html": "text/html",
  ".js": "text/javascript",
  ".json": "application/json",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};

export const ISOLATED = { "cross-origin-opener-policy": "same-origin", "cross-origin-embedder-policy": "require-corp" };

/** Playwright's options for the Chromium in `CHROMIUM` or on the path. With `webgpu` it has a software adapter. */
export function launchOptions({ webgpu = false, args = [] } = {}) {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error("Chromium is not on the path; install it, or set CHROMIUM");
  const quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];
  // On a busy machine the software adapter takes so long over a kernel that the watchdog would end it.
  const gpu = ["--enable-unsafe-webgpu", "--disable-gpu-watchdog"];
  return { executablePath, args: [...quiet, ...(webgpu ? gpu : []), ...args] };
}

export const launch = (options) => chromium.launch(launchOptions(options));

/** Starts an HTTP server on a free port of this machine. */
export async function listen(handle) {
  const server = createServer(handle);
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close().closeAllConnections() };
}

/** Serves folders by the start of a path, with ranges. Where there is no `index.html`, `/` is an empty page. */
export function serve(folders, headers = {}) {
  return listen((request, response) => {
    const path = decodeURIComponent(new URL(request.url, "http://localhost").pathname).replace(/\/$/, "/index.html");
    const file = Object.entries(folders)
      .filter(([start]) => path.startsWith(start))
      .map(([start, folder]) => join(folder, path.slice(start.length)))
      .find((file) => statSync(file, { throwIfNoEntry: false })?.isFile());
    response.setHeaders(
      new Headers({ ...headers, "content-type": TYPES[extname(path)] ?? "application/octet-stream" }),
    );
    if (!file) return response.writeHead(path === "/index.html" ? 200 : 404).end("<!doctype html>");

    const { size, mtimeMs } = statSync(file);
    const range = /^bytes=(\d+)-(\d*)$/.exec(request.headers.range ?? "");
    const [start, end] = [Number(range?.[1] ?? 0), Math.min(Number(range?.[2] || size), size - 1)];
    if (range && start > end) return response.writeHead(416).end();
    if (range) response.setHeader("content-range", `bytes ${start}-${end}/${size}`);
    response.writeHead(range ? 206 : 200, { "content-length": end + 1 - start, etag: `"${size}-${mtimeMs}"` });
    if (request.method === "HEAD" || size === 0) return response.end();
    createReadStream(file, { start, end }).pipe(response);
  });
}
