// A cache of its own for each test of the package in Node.

import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, beforeEach } from "node:test";
import { listModels } from "../../dist/index.js";

/** A folder that is removed after the tests. */
export const root = mkdtempSync(join(tmpdir(), "blueshift-"));
after(() => rmSync(root, { recursive: true }));
beforeEach(() => void (process.env.XDG_CACHE_HOME = mkdtempSync(join(root, "cache-"))));

export function cachedFiles() {
  const cache = process.env.XDG_CACHE_HOME;
  const paths = readdirSync(cache, { recursive: true }).map((name) => join(cache, name));
  return paths.filter((path) => statSync(path).isFile());
}

export const listed = async () => (await listModels()).map(({ id, complete }) => [id, complete]);

export function change(file, edit) {
  writeFileSync(file, edit(readFileSync(file)));
}

export const flipBit = (bytes) => bytes.map((byte, index) => (index === 1000 ? byte ^ 1 : byte));
