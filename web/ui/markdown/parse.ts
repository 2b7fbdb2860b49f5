// Parses the unfinished end of a reply, and says how much of it is final.

import { Lexer, Tokenizer, type Token } from "marked";
import { convert } from "./convert.js";
import { unparsed, WINDOW, type Parsed, type Tree } from "./tree.js";

// A few kilobytes can describe a table of a million cells, or quotes thousands deep. Those are shown as text.
const MAX_ELEMENTS = 1500;
const MAX_DEPTH = 24;

/** A link definition would change blocks that are already final, so it is read as an ordinary line. */
class WithoutDefinitions extends Tokenizer {
  override def(): undefined {}
}

const lex = (text: string) => Lexer.lex(text, { gfm: true, breaks: true, tokenizer: new WithoutDefinitions() });

/** `text` has at most `WINDOW` characters. If it has that many, `rest` is shorter, so that a caller always gets on. */
export function parse(text: string): Parsed {
  try {
    const parsed = split(text);
    return elementsIn(parsed.blocks, 0) <= MAX_ELEMENTS ? parsed : unparsed(text);
  } catch {
    return unparsed(text); // Deep nesting overflows the lexer's stack.
  }
}

function split(text: string): Parsed {
  const tokens = lex(text);
  // The last block can grow, and so can the one before it: after a list, a paragraph "2" may become the item "2.".
  const starts = tokens.flatMap((token, index) => (token.type === "space" ? [] : [index]));
  const full = text.length >= WINDOW;
  const firstOpen = starts.at(full && starts.length === 2 ? -1 : -2) ?? 0;
  const settled = tokens.slice(0, firstOpen);
  const source = settled.map((token) => token.raw).join("");

  // The lexer tidies the source of some tokens, and then it is not known where they end.
  const known = text.startsWith(source);
  if (full && !(known && source)) return cut(text, tokens.at(starts.at(-1) ?? 0));
  const blocks = convert(tokens);
  return known
    ? { blocks, settled: convert(settled).length, rest: text.slice(source.length) }
    : { blocks, settled: 0, rest: text };
}

/** Ends a block that fills the window, at a line or a word if it can. Code and tables go on in a second block. */
function cut(text: string, last: Token | undefined): Parsed {
  const gaps = ["\n", " "].map((gap) => text.lastIndexOf(gap) + 1);
  const end = gaps.find((end) => end > WINDOW / 2) ?? text.replace(/[\ud800-\udbff]$/, "").length;
  const blocks = convert(lex(text.slice(0, end)));
  return { blocks, settled: blocks.length, rest: opening(last) + text.slice(end) };
}

function opening(token: Token | undefined): string {
  const isOpenFence = token?.type === "code" && !/\n *(```+|~~~+)\s*$/.test(token.raw);
  const pattern = isOpenFence ? /^ *(```|~~~).*\n/ : token?.type === "table" ? /^.*\n.*\n/ : undefined;
  return pattern?.exec(token?.raw.slice(0, WINDOW / 4) ?? "")?.[0] ?? "";
}

function elementsIn(trees: Tree[], depth: number): number {
  if (depth > MAX_DEPTH) return Infinity;
  return trees.reduce(
    (sum, tree) => sum + (typeof tree === "string" ? 0 : 1 + elementsIn(tree.children, depth + 1)),
    0,
  );
}
