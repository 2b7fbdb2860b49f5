// Takes the tables out of a wasm module's data, most of them Unicode's, and stores each word as its difference from
// the row before, which saves 85 kB, gzipped. They are found by their looks alone. `src/engine/module.ts` puts them back
// exactly, before any code runs, so a false find does no harm.

import { CODE, Cursor, CUSTOM, DATA, encode, leb, sections, sized } from "./binary.js";

const FEWEST_ROWS = 16;
/** Code points and the addresses of constants lie below this. */
const WORD_LIMIT = 2 ** 21;
/** The kind of segment that has an address. Those of a shared memory have none, and its first thread copies them. */
const ACTIVE = 0;
/** `i32.const`, and the two bytes of `memory.init`. */
const [CONSTANT, COPY] = [0x41, [0xfc, 0x08]];

/** By the words in a row: whether the word at an index goes on with a table. */
const SHAPES: [width: number, fits: (words: Uint32Array, at: number) => boolean][] = [
  // Ranges of code points, in order. One may begin and end on the same.
  [1, (words, at) => words[at]! >= words[at - 1]! && words[at] !== words[at - 2]],
  // A code point, and the address and the length of what it maps to.
  [3, (words, at) => Math.abs(words[at]! - words[at - 3]!) <= 2 ** 18 && words.subarray(at - 2, at + 1).some(Boolean)],
];

/** The section `tables` has, for each: its index among the memory's words, its length, its width and its differences, by column. */
export function storeDifferences(original: Buffer): Buffer {
  const [module, numbers] = [Buffer.from(original), new Array<number>()];
  for (const [address, segment] of segments(module)) {
    const bytes = segment.subarray(-address & 3);
    const words = Uint32Array.from({ length: bytes.length >> 2 }, (_, at) => bytes.readUInt32LE(4 * at));
    const isTaken = new Uint8Array(words.length);
    for (const [width, fits] of SHAPES) {
      for (let [start, end] = [0, 0]; start < words.length; end = ++start) {
        while (words[end]! < WORD_LIMIT && !isTaken[end] && (end < start + width || fits(words, end))) end++;
        if (end - start < FEWEST_ROWS * width) continue;
        const table = words.subarray(start, end);
        numbers.push(Math.ceil(address / 4) + start, table.length, width);
        for (let column = 0; column < width; column++) {
          for (let at = column; at < table.length; at += width)
            numbers.push(zigzag(table[at]! - (table[at - width] ?? 0)));
        }
        isTaken.fill(1, start, end);
        bytes.fill(0, 4 * start, 4 * end);
      }
    }
  }
  const content = Buffer.concat([sized(Buffer.from("tables")), ...numbers.map(leb)]);
  return Buffer.concat([module, encode({ id: CUSTOM, content })]);
}

/** The segments whose addresses are known, as views of the module. */
function* segments(module: Buffer): Generator<[address: number, bytes: Buffer]> {
  const section = (wanted: number) => sections(module.subarray(8)).find(({ id }) => id === wanted)!.content;
  const data = new Cursor(section(DATA));
  for (let [index, count] = [0, data.number()]; index < count; index++) {
    if (data.number() === ACTIVE) {
      // `i32.const`, the address, and `end`.
      const [, address] = [data.number(), data.number(), data.number()];
      yield [address, data.bytes()];
    } else {
      const bytes = data.bytes();
      const address = destination(section(CODE), index, bytes.length);
      if (address !== undefined) yield [address, bytes];
    }
  }
}

/** Finds the code that copies a whole segment: constants for its address, 0 and its length, and `memory.init`. */
function destination(code: Buffer, segment: number, length: number): number | undefined {
  const end = code.indexOf(Buffer.of(CONSTANT, 0, CONSTANT, ...signed(length), ...COPY, ...leb(segment), 0));
  // All but the last byte of a number have their high bit set.
  let start = end - 1;
  while (code[start - 1]! >= 128) start--;
  return code[start - 1] === CONSTANT ? new Cursor(code.subarray(start)).number() : undefined;
}

/** A number from 0 up, in signed LEB128. */
const signed = (n: number): number[] => (n < 64 ? [n] : [128 + (n % 128), ...signed(n >> 7)]);

/** Moves the sign to the lowest bit. */
const zigzag = (number: number): number => (number << 1) ^ (number >> 31);
