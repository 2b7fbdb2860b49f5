// The build's way to store tables, on a module that has only data.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { DATA, encode, leb, sized } from "../scripts/binary.ts";
import { storeDifferences } from "../scripts/differences.ts";
import { restoreTables } from "../src/engine/module.ts";

const [MEMORY, EXPORT, ADDRESS] = [5, 7, 13];

test("tables come back exactly, and gzip makes them smaller", () => {
  const ranges = Array.from({ length: 2000 }, (_, at) => 70_000 + 7 * at + (at % 5));
  const mappings = Array.from({ length: 500 }, (_, at) => [900 - at, 1_100_000 + 4 * at, 1 + (at % 3)]).flat();
  const words = Uint32Array.from([2 ** 32 - 1, ...ranges, 2 ** 31, ...mappings, ...Array(99).fill(0), ...ranges]);
  // The words are aligned in memory, and the segment is not.
  const data = Buffer.concat([Buffer.from("odd"), Buffer.from(words.buffer), Buffer.from("end")]);
  const original = Buffer.concat([
    Buffer.from("\0asm\x01\0\0\0"),
    encode({ id: MEMORY, content: Buffer.of(1, 0, 1) }),
    encode({ id: EXPORT, content: Buffer.of(1, ...sized(Buffer.from("memory")), 2, 0) }),
    encode({ id: DATA, content: Buffer.concat([Buffer.of(1, 0, 0x41, ...leb(ADDRESS), 0x0b), sized(data)]) }),
  ]);
  const stored = storeDifferences(original);
  assert.ok(gzipSync(stored).length < gzipSync(original).length / 4);

  const [plain, module] = [original, stored].map((bytes) => new WebAssembly.Module(bytes));
  const [expected, memory] = [plain, module].map((module) => new WebAssembly.Instance(module).exports.memory);
  restoreTables(module, memory);
  assert.ok(Buffer.from(memory.buffer).equals(Buffer.from(expected.buffer)));
});
