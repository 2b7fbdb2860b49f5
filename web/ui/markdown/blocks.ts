// The blocks of the Markdown that models write. There is no raw HTML, and no link definition, which would change blocks
// that are already final. It is our own because the server's page is committed as built, and so can bundle no library.

import { inline } from "./inline.js";
import { node, type Tree } from "./tree.js";

const MAX_DEPTH = 12;
const MAX_CELLS = 1500;

const FENCE = /^( {0,3})(`{3,}(?!.*`)|~{3,})/;
const INDENT = /^(?: {4}| {0,3}\t)/;
const HEADING = /^ {0,3}(#{1,6})(?:\s+|$)(.*)/;
const UNDERLINE = /^ {0,3}(=+|-+) *$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(\d{1,9})?((?<=\d)[.)]|(?<!\d)[-*+])(?: {1,4}(?=\S)|\s|$)/;
const TASK = /^\[([ xX])\] /;

export interface Block {
  tree: Tree;
  /** The line that it begins on. */
  start: number;
  /** How many of its first lines a continuation of it would repeat. */
  opening?: number;
}

/** A block at `lines[at]`, if there is one of the reader's kind, and the line after it. */
type Reader = (lines: string[], at: number, depth: number) => (Omit<Block, "start"> & { end: number }) | undefined;

/** Throws if the tree would be far deeper or larger than its text. */
export function readBlocks(lines: string[], depth = 0): Block[] {
  if (depth > MAX_DEPTH) throw new RangeError("too deep");
  const blocks: Block[] = [];
  for (let at = skip(lines, 0, isBlank); at < lines.length; at = skip(lines, at, isBlank)) {
    for (const read of [fenced, indented, single, quote, list, table, paragraph]) {
      const block = read(lines, at, depth);
      if (!block) continue;
      blocks.push({ ...block, start: at });
      at = block.end;
      break;
    }
  }
  return blocks;
}

/** The first line from `at` on that does not pass. */
function skip(lines: string[], at: number, passes: (line: string, at: number) => boolean): number {
  while (at < lines.length && passes(lines[at]!, at)) at++;
  return at;
}

const isBlank = (line = "") => !line.trim();
const trees = (lines: string[], depth: number) => readBlocks(lines, depth + 1).map(({ tree }) => tree);
const code = (lines: string[]) => node("pre", [node("code", [lines.join("\n")])]);
const indentOf = (line: string) => line.search(/[^ ]|$/);
const outdent = (line: string, most: number) => line.slice(Math.min(most, indentOf(line)));
/** The page itself has the first two levels. */
const heading = (level: number, text: string) => node((["h3", "h4"] as const)[level - 1] ?? "h5", inline(text));
/** Whether a line would go on with a paragraph. */
const isProse = (line = "") => !isBlank(line) && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line));

const fenced: Reader = (lines, at) => {
  const [, indent = "", fence] = FENCE.exec(lines[at]!) ?? [];
  if (!fence) return;
  const closing = new RegExp(`^ {0,3}${fence}+\\s*$`);
  const end = skip(lines, at + 1, (line) => !closing.test(line));
  const inner = lines.slice(at + 1, end).map((line) => outdent(line, indent.length));
  return { tree: code(inner), end: end + 1, opening: end < lines.length ? 0 : 1 };
};

const indented: Reader = (lines, at) => {
  let end = skip(lines, at, (line) => INDENT.test(line) || isBlank(line));
  if (end === at) return;
  while (isBlank(lines[end - 1])) end--;
  return { tree: code(lines.slice(at, end).map((line) => line.replace(INDENT, ""))), end };
};

const single: Reader = (lines, at) => {
  const [, marks, text = ""] = HEADING.exec(lines[at]!) ?? [];
  if (marks) return { tree: heading(marks.length, text.trim().replace(/ #+$/, "")), end: at + 1 };
  return RULE.test(lines[at]!) ? { tree: node("hr"), end: at + 1 } : undefined;
};

const quote: Reader = (lines, at, depth) => {
  if (!QUOTE.test(lines[at]!)) return;
  const end = skip(lines, at, (line) => QUOTE.test(line) || isProse(line));
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return { tree: node("blockquote", trees(inner, depth)), end };
};

const list: Reader = (lines, at, depth) => {
  const [, number, bullet] = ITEM.exec(lines[at]!) ?? [];
  if (!bullet) return;
  const items: Tree[][] = [];
  let [end, isLoose] = [at, false];
  while (ITEM.exec(lines[at] ?? "")?.[2] === bullet && !RULE.test(lines[at]!)) {
    const width = ITEM.exec(lines[at]!)![0].length;
    // Models often indent what belongs to "1. " by only two spaces.
    const least = Math.min(width, indentOf(lines[at]!) + 2);
    const belongs = (line: string, index: number) =>
      isBlank(line) || indentOf(line) >= least || line[0] === "\t" || (isProse(line) && !isBlank(lines[index - 1]));
    const next = skip(lines, at + 1, belongs);
    isLoose ||= at > end;
    for (end = next; isBlank(lines[end - 1]);) end--;
    const first = lines[at]!.slice(width).replace(TASK, (_, mark) => (mark === " " ? "☐ " : "☑ "));
    const inner = [first, ...lines.slice(at + 1, end).map((line) => outdent(line.replace(/^\t/, "    "), width))];
    const blocks = readBlocks(inner, depth + 1);
    isLoose ||= blocks.some(({ start }, index) => index > 0 && isBlank(inner[start - 1]));
    items.push(blocks.map(({ tree }) => tree));
    at = next;
  }
  const tight = (tree: Tree) => (!isLoose && typeof tree !== "string" && tree.tag === "p" ? tree.children : tree);
  const children = items.map((item) => node("li", item.flatMap(tight)));
  return { tree: number ? node("ol", children, { start: String(Number(number)) }) : node("ul", children), end };
};

function cells(line = ""): string[] {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** The cells under a table's header, if `lines[at]` is one. */
function rulers(lines: string[], at: number): string[] | undefined {
  const under = lines[at + 1]?.includes("|") ? cells(lines[at + 1]) : [];
  return under.length === cells(lines[at]).length && under.every((cell) => /^:?-+:?$/.test(cell)) ? under : undefined;
}

const table: Reader = (lines, at) => {
  const columns = rulers(lines, at);
  if (!columns) return;
  const end = skip(lines, at + 2, isProse);
  if ((end - at) * columns.length > MAX_CELLS) throw new RangeError("too large");
  const rows = [lines[at], ...lines.slice(at + 2, end)].map(cells).map((texts, row) => {
    const cell = (ruler: string, column: number) => {
      const side = ["", "left", "right", "center"][Number(ruler.startsWith(":")) + 2 * Number(ruler.endsWith(":"))];
      return node(row ? "td" : "th", inline(texts[column] ?? ""), side ? { class: side } : {});
    };
    return node("tr", columns.map(cell));
  });
  return { tree: node("div", [node("table", rows)], { class: "table" }), end, opening: 2 };
};

const paragraph: Reader = (lines, at) => {
  const end = skip(lines, at + 1, (line, index) => isProse(line) && !UNDERLINE.test(line) && !rulers(lines, index));
  const [text, underline] = [lines.slice(at, end).join("\n").trim(), UNDERLINE.exec(lines[end] ?? "")?.[1]];
  if (underline) return { tree: heading(underline.startsWith("=") ? 1 : 2, text), end: end + 1 };
  return { tree: node("p", inline(text)), end };
};
