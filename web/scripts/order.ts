// Orders a wasm module's functions for gzip, which looks back only 32 kB, and so gains when alike ones lie together.

import { CODE, Cursor, CUSTOM, encode, IMPORT, leb, sections, sized, type Section } from "./binary.js";

/** Functions are compared by their runs of so many bytes, of which one in `SAMPLING` is looked at. */
const RUN_BYTES = 6;
const SAMPLING = 2;
/** A run that more functions have is near wherever they lie. */
const MOST_OWNERS = 100;
/** The code that the next function should resemble. Gzip also spends fewer bits on what is near. */
const WINDOW_BYTES = 8000;
/** Between the most shared runs (0) and the greatest share of them (1). */
const SIZE_EXPONENT = 0.7;

const FUNCTION_NAMES = 1;
/** The kinds of import that the modules have. */
const [FUNCTION, MEMORY] = [0, 2];

/** Names the functions so that Binaryen's `reorder-functions-by-name` puts each after those that it is most like. */
export function nameByLikeness(module: Buffer): Buffer {
  const all = sections(module.subarray(8));
  const isNames = ({ id, content }: Section) => id === CUSTOM && String(new Cursor(content).bytes()) === "name";
  const code = new Cursor(all.find(({ id }) => id === CODE)!.content);
  const bodies = Array.from({ length: code.number() }, () => code.bytes());

  const first = importedFunctions(all.find(({ id }) => id === IMPORT)!.content);
  const names = new Array<Buffer>(bodies.length);
  order(bodies).forEach((body, rank) => {
    names[body] = Buffer.concat([leb(first + body), sized(Buffer.from(String(rank).padStart(6, "0")))]);
  });
  const table = encode({ id: FUNCTION_NAMES, content: Buffer.concat([leb(names.length), ...names]) });
  const renamed = { id: CUSTOM, content: Buffer.concat([sized(Buffer.from("name")), table]) };
  return Buffer.concat([module.subarray(0, 8), ...all.map((section) => encode(isNames(section) ? renamed : section))]);
}

/** They take the first indices. */
function importedFunctions(section: Buffer): number {
  const imports = new Cursor(section);
  let count = 0;
  for (let left = imports.number(); left > 0; left--) {
    const [, , kind] = [imports.bytes(), imports.bytes(), imports.number()];
    // A function has its type. A shared memory has flags and two limits.
    if (kind !== FUNCTION && kind !== MEMORY) throw new Error(`an import is of the unknown kind ${kind}`);
    for (let fields = kind === FUNCTION ? 1 : 3; fields > 0; fields--) imports.number();
    if (kind === FUNCTION) count++;
  }
  return count;
}

/** Greedily takes the function that has the most in common with the last few. */
function order(bodies: Buffer[]): number[] {
  const [runs, owners] = [bodies.map(runsOf), new Map<number, number[]>()];
  runs.forEach((own, body) => own.forEach((run) => (owners.get(run) ?? owners.set(run, []).get(run)!).push(body)));
  const weights = runs.map(({ size }) => (size + 8) ** -SIZE_EXPONENT);

  // How many of each function's runs are in the window, and how often each run is.
  const [shared, inWindow] = [new Int32Array(bodies.length), new Map<number, number>()];
  const move = (body: number, change: 1 | -1): number => {
    for (const run of runs[body]!) {
      const [before, others] = [inWindow.get(run) ?? 0, owners.get(run)!];
      inWindow.set(run, before + change);
      if (before * (before + change) > 0 || others.length > MOST_OWNERS) continue;
      for (const other of others) shared[other]! += change;
    }
    return change * bodies[body]!.length;
  };

  const [left, placed] = [[...bodies.keys()], new Array<number>()];
  const score = (body: number) => shared[body]! * weights[body]!;
  for (let [oldest, windowBytes] = [0, 0]; left.length > 0;) {
    const best = left.reduce((best, body) => (score(body) > score(best) ? body : best));
    placed.push(...left.splice(left.indexOf(best), 1));
    windowBytes += move(best, 1);
    while (windowBytes > WINDOW_BYTES && oldest < placed.length - 1) windowBytes += move(placed[oldest++]!, -1);
  }
  return placed;
}

/** Their FNV-1a hashes. */
function runsOf(body: Buffer): Set<number> {
  const runs = new Set<number>();
  for (let start = 0; start + RUN_BYTES <= body.length; start++) {
    let hash = 0x811c9dc5;
    for (let at = start; at < start + RUN_BYTES; at++) hash = Math.imul(hash ^ body[at]!, 0x1000193);
    if ((hash >>> 8) % SAMPLING === 0) runs.add(hash);
  }
  return runs;
}
