// Parses the unfinished end of a reply, and says how much of it is final.

import { readBlocks, type Block } from "./blocks.js";
import { unparsed, WINDOW, type Parsed, type Tree } from "./tree.js";

// A few kilobytes can describe a table of a million cells, or quotes thousands deep. Those are shown as text.
const MAX_ELEMENTS = 1500;
const MAX_DEPTH = 24;

const linesOf = (text: string) => text.replace(/\n$/, "").split("\n");
const treesOf = (blocks: Block[]) => blocks.map(({ tree }) => tree);

/** `text` has at most `WINDOW` characters. If it has that many, `rest` is shorter, so that a caller always gets on. */
export function parse(text: string): Parsed {
  try {
    const parsed = split(text);
    return elementsIn(parsed.blocks, 0) <= MAX_ELEMENTS ? parsed : unparsed(text);
  } catch {
    return unparsed(text);
  }
}

function split(text: string): Parsed {
  const blocks = readBlocks(linesOf(text));
  // The last block can grow, and so can the one before it: after a list, a paragraph "2" may become the item "2.".
  const full = text.length >= WINDOW;
  const settled = Math.max(0, blocks.length - (full && blocks.length === 2 ? 1 : 2));
  if (full && !settled) return cut(text);
  return { blocks: treesOf(blocks), settled, rest: text.split("\n").slice(blocks[settled]?.start).join("\n") };
}

/** Ends a block that fills the window, at a line or a word if it can. Code and tables go on in a second block. */
function cut(text: string): Parsed {
  const gaps = ["\n", " "].map((gap) => text.lastIndexOf(gap) + 1);
  const end = gaps.find((end) => end > WINDOW / 2) ?? text.replace(/[\ud800-\udbff]$/, "").length;
  const lines = linesOf(text.slice(0, end));
  const blocks = readBlocks(lines);
  const { start = 0, opening = 0 } = blocks.at(-1) ?? {};
  const repeated = [...lines.slice(start, start + opening), ""].join("\n");
  const rest = (repeated.length < WINDOW / 4 ? repeated : "") + text.slice(end);
  return { blocks: treesOf(blocks), settled: blocks.length, rest };
}

function elementsIn(trees: Tree[], depth: number): number {
  if (depth > MAX_DEPTH) return Infinity;
  return trees.reduce(
    (sum, tree) => sum + (typeof tree === "string" ? 0 : 1 + elementsIn(tree.children, depth + 1)),
    0,
  );
}
