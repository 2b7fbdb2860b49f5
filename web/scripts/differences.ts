// Takes the Unicode tables out of a wasm module's data, and stores them as differences, which gzip makes far smaller.
// They are found by their looks alone, and `src/engine/module.ts` puts them back exactly, so a false find does no harm.

import { Cursor, CUSTOM, DATA, encode, leb, sections, sized } from "./binary.js";

const LAST_CODE_POINT = 0x10ffff;
const FEWEST_WORDS = Number(process.env.FEWEST ?? 16);
/** The kind of segment that is copied into memory at the start. Those of a shared memory are not, and are left alone. */
const ACTIVE = 0;

/** The section `tables` has, for each table: its index among the memory's words, its length, and its differences. */
export function storeDifferences(original: Buffer): Buffer {
  const [module, numbers] = [Buffer.from(original), new Array<number>()];
  const data = new Cursor(sections(module.subarray(8)).find(({ id }) => id === DATA)!.content);
  for (let left = data.number(); left > 0 && data.number() === ACTIVE; left--) {
    // `i32.const`, the address, and `end`.
    const [, address] = [data.number(), data.number(), data.number()];
    const bytes = data.bytes().subarray(-address & 3);
    const words = Array.from({ length: bytes.length >> 2 }, (_, index) => bytes.readUInt32LE(4 * index));
    for (const [start, end] of tables(words)) {
      const table = words.slice(start, end);
      numbers.push(Math.ceil(address / 4) + start, table.length);
      table.forEach((word, index) => numbers.push(word - (table[index - 1] ?? 0)));
      bytes.fill(0, 4 * start, 4 * end);
    }
  }
  const content = Buffer.concat([sized(Buffer.from("tables")), ...numbers.map(leb)]);
  return Buffer.concat([module, encode({ id: CUSTOM, content })]);
}

/** Long runs of code points in order. A range may begin and end on the same one. */
function* tables(words: number[]): Generator<[start: number, end: number]> {
  const follows = (at: number) => words[at]! >= words[at - 1]! && words[at] !== words[at - 2];
  for (let [start, end] = [0, 1]; start < words.length; start = end++) {
    while (follows(end) && words[end]! <= LAST_CODE_POINT) end++;
    if (end - start >= FEWEST_WORDS) yield [start, end];
  }
}
