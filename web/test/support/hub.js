// A Hub and a static file host in one, with faults that a test can switch on.

import { createHash } from "node:crypto";
import { createReadStream, readdirSync, readFileSync, statSync } from "node:fs";
import { join, sep } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createGzip, gzipSync } from "node:zlib";
import { listen } from "./browser.js";

const LISTING_PAGE = 4;
/** A browser discards what a page has not yet read of a body that breaks off, so the bytes get a head start. */
const BEFORE_DROP_MS = 100;

/**
 * Serves `{ "owner/name": folder }`. Pass `url` as the option `hub`, or load `${url}/files/owner/name/` as a plain URL.
 * `requests` logs `{ method, path, range, headers, sent }`. `faults` is an object to change or replace:
 *
 * - `only`: a pattern for the paths that have the faults.
 * - `status`: answers with it. `down`: hangs up. `silent`: never answers.
 * - `gated`: files need `Bearer <this token>`.
 * - `dropAfter`, `stallAfter`: each body breaks off or hangs after so many bytes. `delayMs`: a pause after each 64 KiB.
 * - `corruptAt`: changes the byte at that offset. `cutTo`: the file seems to have only so many bytes.
 * - `ignoreRange`, `noLength`, `noValidators`; `maxRange`: the most bytes in a range.
 * - `gzip`: compresses and ignores ranges. `storedGzip`: serves ranges of the compressed file, as S3 does.
 * - `noCors`, `noCorsOnErrors`, `hideHeaders`.
 * - `absent`: the status for a file that does not exist, or "page" for that of a single-page app.
 */
export async function mockHub(repositories) {
  const hub = { requests: [], faults: {} };
  const hashes = new Map();

  async function list(folder) {
    const entries = [];
    for (const name of readdirSync(folder, { recursive: true }).sort()) {
      const file = join(folder, name);
      const status = statSync(file);
      if (!status.isFile()) continue;
      const version = `${file} ${status.size} ${status.mtimeMs}`;
      if (!hashes.has(version)) hashes.set(version, sha256Of(file));
      const [oid, size] = [await hashes.get(version), status.size];
      const lfs = /\.(safetensors|gguf|bin)$/.test(name) ? { oid, size } : undefined;
      entries.push({ type: "file", path: name.replaceAll(sep, "/"), size, oid: oid.slice(0, 40), lfs });
    }
    return { entries, commit: createHash("sha1").update(JSON.stringify(entries)).digest("hex") };
  }

  async function answer(request, response) {
    const url = new URL(request.url, hub.url);
    const path = decodeURIComponent(url.pathname);
    const { method, headers } = request;
    const log = { method, path, query: url.search, range: headers.range, headers, sent: 0 };
    hub.requests.push(log);
    const faults = (hub.faults.only?.test(path) ?? true) ? hub.faults : {};
    if (faults.down) return request.socket.destroy();
    if (faults.silent) return;

    if (!faults.noCors) response.setHeader("access-control-allow-origin", "*");
    if (!faults.hideHeaders) response.setHeader("access-control-expose-headers", "*");
    if (method === "OPTIONS") return response.writeHead(204, { "access-control-allow-headers": "authorization" }).end();
    const refuse = (status, code) => {
      if (faults.noCorsOnErrors) response.removeHeader("access-control-allow-origin");
      response.writeHead(status, code ? { "x-error-code": code } : {}).end("refused");
    };
    const json = (value) => response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(value));
    if (faults.status) return refuse(faults.status);

    const api = /^\/api\/models\/([^/]+\/[^/]+)\/(revision|tree)\/(.+)$/.exec(path);
    const resolve = /^\/([^/]+\/[^/]+)\/(resolve)\/([^/]+)\/(.+)$/.exec(path);
    if (!api && faults.gated && headers.authorization !== `Bearer ${faults.gated}`) return refuse(401, "GatedRepo");
    if (api ?? resolve) {
      const [, repository, verb, revision, name] = api ?? resolve;
      if (!repositories[repository]) return refuse(404, "RepoNotFound");
      const { entries, commit } = await list(repositories[repository]);
      if (revision !== "main" && revision !== commit) return refuse(404, "RevisionNotFound");
      if (verb === "revision") return json({ sha: commit, siblings: entries.map(({ path }) => ({ rfilename: path })) });
      if (verb === "tree") {
        const start = Number(url.searchParams.get("cursor"));
        url.searchParams.set("cursor", start + LISTING_PAGE);
        if (start + LISTING_PAGE < entries.length) response.setHeader("link", `<${url}>; rel="next"`);
        return json(entries.slice(start, start + LISTING_PAGE));
      }
      if (!entries.some((entry) => entry.path === name)) return refuse(404, "EntryNotFound");
      // The Hub, too, redirects to where it keeps the bytes.
      return response.writeHead(302, { location: `/files/${repository}/${encodeURIComponent(name)}` }).end();
    }

    const [, repository, name] = /^\/files\/([^/]+\/[^/]+)\/(.+)$/.exec(path) ?? [];
    const file = repositories[repository] && !name.includes("..") && join(repositories[repository], name);
    if (file && statSync(file, { throwIfNoEntry: false })?.isFile()) return send(file, response, log, faults);
    if (faults.absent !== "page") return refuse(faults.absent ?? 404);
    response.writeHead(200, { "content-type": "text/html" }).end("<!DOCTYPE html>\n<title>App</title>");
  }

  const handle = (request, response) => answer(request, response).catch((error) => response.destroy(error));
  return Object.assign(hub, await listen(handle));
}

async function sha256Of(file) {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(file)) hash.update(chunk);
  return hash.digest("hex");
}

async function send(file, response, log, faults) {
  const status = statSync(file);
  const packed = faults.storedGzip && gzipSync(readFileSync(file), { level: 1 });
  const size = packed ? packed.length : (faults.cutTo ?? status.size);
  const range = !faults.ignoreRange && !faults.gzip && /^bytes=(\d+)-(\d*)$/.exec(log.range ?? "");
  const start = range ? Number(range[1]) : 0;
  const end = range ? Math.min(Number(range[2] || size) + 1, start + (faults.maxRange ?? size), size) : size;
  if (range && start >= end) return response.writeHead(416).end();

  response.writeHead(range ? 206 : 200, {
    "content-type": "application/octet-stream",
    ...(range && { "content-range": `bytes ${start}-${end - 1}/${size}` }),
    ...(!faults.noLength && !faults.gzip && { "content-length": end - start }),
    ...(!faults.noValidators && { etag: `"${size}-${status.mtimeMs}"`, "last-modified": status.mtime.toUTCString() }),
    ...((packed || faults.gzip) && { "content-encoding": "gzip" }),
  });
  if (log.method === "HEAD" || size === 0) return response.end();

  const stream = () => createReadStream(file, { start, end: end - 1 });
  const body = packed ? [packed.subarray(start, end)] : faults.gzip ? stream().pipe(createGzip()) : stream();
  const limit = faults.dropAfter ?? faults.stallAfter ?? Infinity;
  const closed = new Promise((resolve) => response.once("close", resolve));
  for await (const chunk of body) {
    if (response.destroyed) return;
    const corrupt = faults.corruptAt - start - log.sent;
    if (corrupt >= 0 && corrupt < chunk.length) chunk[corrupt] ^= 1;
    const part = chunk.subarray(0, limit - log.sent);
    log.sent += part.length;
    await Promise.race([new Promise((resolve) => response.write(part, resolve)), closed]);
    if (part.length < chunk.length) {
      if (faults.dropAfter === undefined) return;
      await sleep(BEFORE_DROP_MS);
      return response.socket?.end();
    }
    if (faults.delayMs) await sleep(faults.delayMs);
  }
  response.end();
}
