// Takes the tables out of a wasm module's data, most of them Unicode's, and stores each word as its difference from
// the row before, which saves 85 kB, gzipped. They are found by their looks alone. `src/engine/module.ts` puts them back
// exactly, before any code runs, so a false find does no harm.

import { Cursor, CUSTOM, DATA, encode, leb, sections, sized } from "./binary.js";

const FEWEST_ROWS = 16;
/** Code points and the addresses of constants lie below this. */
const WORD_LIMIT = 2 ** 21;
/** The kind of segment that is copied into memory at the start. Those of a shared memory are not, and are left alone. */
const ACTIVE = 0;

/** By the words in a row: whether the word at an index goes on with a table. */
const SHAPES: [width: number, fits: (words: Uint32Array, at: number) => boolean][] = [
  // Ranges of code points, in order. One may begin and end on the same.
  [1, (words, at) => words[at]! >= words[at - 1]! && words[at] !== words[at - 2]],
  // A code point, and the address and the length of what it maps to.
  [3, (words, at) => Math.abs(words[at]! - words[at - 3]!) <= 2 ** 18 && words.subarray(at - 2, at + 1).some(Boolean)],
];

/** The section `tables` has, for each: its index among the memory's words, its length, its width and its differences. */
export function storeDifferences(original: Buffer): Buffer {
  const [module, numbers] = [Buffer.from(original), new Array<number>()];
  const data = new Cursor(sections(module.subarray(8)).find(({ id }) => id === DATA)!.content);
  for (let left = data.number(); left > 0 && data.number() === ACTIVE; left--) {
    // `i32.const`, the address, and `end`.
    const [, address] = [data.number(), data.number(), data.number()];
    const bytes = data.bytes().subarray(-address & 3);
    const words = Uint32Array.from({ length: bytes.length >> 2 }, (_, at) => bytes.readUInt32LE(4 * at));
    const isTaken = new Uint8Array(words.length);
    for (const [width, fits] of SHAPES) {
      for (let [start, end] = [0, 0]; start < words.length; end = ++start) {
        while (words[end]! < WORD_LIMIT && !isTaken[end] && (end < start + width || fits(words, end))) end++;
        if (end - start < FEWEST_ROWS * width) continue;
        const table = words.subarray(start, end);
        numbers.push(Math.ceil(address / 4) + start, table.length, width);
        table.forEach((word, at) => numbers.push(zigzag(word - (table[at - width] ?? 0))));
        isTaken.fill(1, start, end);
        bytes.fill(0, 4 * start, 4 * end);
      }
    }
  }
  const content = Buffer.concat([sized(Buffer.from("tables")), ...numbers.map(leb)]);
  return Buffer.concat([module, encode({ id: CUSTOM, content })]);
}

/** Moves the sign to the lowest bit. */
const zigzag = (number: number): number => (number << 1) ^ (number >> 31);
