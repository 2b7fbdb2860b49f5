// The build's way to store tables, on a module that has only data.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { CODE, DATA, encode, leb, sized } from "../scripts/binary.ts";
import { storeDifferences } from "../scripts/differences.ts";
import { restoreTables } from "../src/engine/module.ts";

const [TYPE, FUNCTION, MEMORY, EXPORT, START, DATA_COUNT] = [1, 3, 5, 7, 8, 12];
const ADDRESS = 1013;

const ranges = Array.from({ length: 2000 }, (_, at) => 70_000 + 7 * at + (at % 5));
const mappings = Array.from({ length: 500 }, (_, at) => [900 - at, 1_100_000 + 4 * at, 1 + (at % 3)]).flat();
const words = Uint32Array.from([2 ** 32 - 1, ...ranges, 2 ** 31, ...mappings, ...Array(99).fill(0), ...ranges]);
// The words are aligned in memory, and the segment is not.
const data = Buffer.concat([Buffer.from("odd"), Buffer.from(words.buffer), Buffer.from("end")]);

const section = (id, ...bytes) => encode({ id, content: Buffer.from(bytes) });
const memory = [section(MEMORY, 1, 0, 1), section(EXPORT, 1, ...sized(Buffer.from("memory")), 2, 0)];
const copy = [0x41, ...leb(ADDRESS), 0x41, 0, 0x41, ...leb(data.length), 0xfc, 0x08, 0, 0];
const MODULES = {
  "that has an address": [...memory, section(DATA, 1, 0, 0x41, ...leb(ADDRESS), 0x0b, ...sized(data))],
  "that code copies, as with threads": [
    ...[section(TYPE, 1, 0x60, 0, 0), section(FUNCTION, 1, 0), ...memory, section(START, 0), section(DATA_COUNT, 1)],
    ...[section(CODE, 1, ...sized(Buffer.of(0, ...copy, 0x0b))), section(DATA, 1, 1, ...sized(data))],
  ],
};

for (const [kind, sections] of Object.entries(MODULES)) {
  test(`tables come back exactly, and gzip makes them smaller, in a segment ${kind}`, () => {
    const original = Buffer.concat([Buffer.from("\0asm\x01\0\0\0"), ...sections]);
    const stored = storeDifferences(original);
    assert.ok(gzipSync(stored).length < gzipSync(original).length / 4);

    const [plain, module] = [original, stored].map((bytes) => new WebAssembly.Module(bytes));
    const [expected, memory] = [plain, module].map((module) => new WebAssembly.Instance(module).exports.memory);
    restoreTables(module, memory);
    assert.ok(Buffer.from(memory.buffer).equals(Buffer.from(expected.buffer)));
  });
}
