// The Markdown within a block. Raw HTML stays text, and an image becomes a link to it.

import { node, type Tag, type Tree } from "./tree.js";

/** Of the named characters, these are the ones that models write. */
const NAMES: Record<string, string> = { amp: "&", apos: "'", gt: ">", lt: "<", nbsp: "\u00a0", quot: '"' };

/** Pieces of patterns, where ´ stands for a backtick. A step of emphasised text passes over escapes and code. */
const STEP = String.raw`\\[^]|´[^´]*´`;
const WORD = String.raw`[\p{L}\p{N}_]`;
const NESTED = String.raw`(?:[^\s()]|\([^\s()]*\))`;

type Rule = [pattern: string, make: (match: string[]) => Tree];

const styled = (tag: Tag, pattern: string): Rule => [pattern, ([, text = ""]) => node(tag, inline(text))];

const RULES: Rule[] = [
  [String.raw`(?: *|\\)\n *`, () => node("br")],
  [String.raw`\\([!-/:-@\[-´{-~])`, ([, character = ""]) => character],
  [String.raw`(´+)([^´]|[^´][^]*?[^´])\1(?!´)`, ([, , text = ""]) => node("code", [unpadded(text)])],
  ["´+", ([ticks = ""]) => ticks],
  [
    String.raw`(!?)\[((?:[^\[\]]|\[[^\[\]]*\])*)\]\( *(${NESTED}*)(?: +(?:"[^"]*"|'[^']*'))? *\)`,
    ([all = "", image, text = "", href = ""]) =>
      link(all, href, image ? [text || "Image"] : inline(text).map(unlinked)),
  ],
  [String.raw`<([a-z]+:[^\s<>]*)>`, ([all = "", href = ""]) => link(all, href, [href])],
  [String.raw`<[a-zA-Z][\w\-]* [^<>\n]*="[^<>\n]*>`, ([tag = ""]) => tag],
  [String.raw`\bhttps?://(?:(?![<´])${NESTED})+(?<![.,:;!?*_~'"])`, ([href = ""]) => link(href, href, [href])],
  styled("strong", String.raw`\*\*(?=\S)((?:${STEP}|[^\\´])+?)(?<=\S)\*\*(?!\*)`),
  styled("strong", String.raw`(?<!${WORD})__(?=\S)((?:${STEP}|[^\\´])+?)(?<=\S)__(?!${WORD})`),
  styled("em", String.raw`\*(?![\s*])((?:${STEP}|\*\*|[^\\´*])+?)(?<=\S)\*(?!\*)`),
  styled("em", String.raw`(?<!${WORD})_(?![\s_])((?:${STEP}|[^\\´])+?)(?<=\S)_(?!${WORD})`),
  styled("del", String.raw`~~(?=\S)((?:${STEP}|[^\\´])+?)(?<=\S)~~`),
  [`&(${Object.keys(NAMES).join("|")});`, ([all = "", name = ""]) => NAMES[name] ?? all],
  [String.raw`&#(\d{1,6}|x[\dA-Fa-f]{1,5});`, ([, number]) => String.fromCodePoint(Number(`0${number}`) || 0xfffd)],
  [String.raw`[a-zA-Z\d]+|[^]`, ([text = ""]) => text],
];
const MATCHERS = RULES.map(([pattern, make]) => [new RegExp(pattern.replaceAll("´", "`"), "uy"), make] as const);

export function inline(text: string): Tree[] {
  const trees: Tree[] = [];
  for (let at = 0; at < text.length;) {
    for (const [pattern, make] of MATCHERS) {
      pattern.lastIndex = at;
      const match = pattern.exec(text);
      if (!match) continue;
      const tree = make(match);
      trees.push(
        typeof tree === "string" && typeof trees.at(-1) === "string" ? `${trees.pop() as string}${tree}` : tree,
      );
      at += match[0].length;
      break;
    }
  }
  return trees;
}

const unpadded = (code: string) => code.replaceAll("\n", " ").replace(/^ (.*\S.*) $/, "$1");

/** A link's text may spell an address, and links do not nest. */
const unlinked = (tree: Tree): Tree => (typeof tree !== "string" && tree.tag === "a" ? (tree.children[0] ?? "") : tree);

function link(source: string, href: string, children: Tree[]): Tree {
  const url = URL.canParse(href) ? new URL(href) : undefined;
  if (!url || !["http:", "https:", "mailto:"].includes(url.protocol)) return source;
  return node("a", children, { href: url.href, title: url.href });
}
