// Turns the tokens of marked's lexer into a tree. Raw HTML stays text, and an image becomes a link to it.

import type { MarkedToken, Token, Tokens } from "marked";
import { node, plain, type Tree } from "./tree.js";

// The lexer resolves numeric character references, but not names. These are the ones that models write.
const NAMES: Record<string, string> = { amp: "&", apos: "'", gt: ">", lt: "<", nbsp: "\u00a0", quot: '"' };
const NAMED = new RegExp(`&(${Object.keys(NAMES).join("|")});`, "g");
const resolveNames = (text: string) => text.replace(NAMED, (all, name: string) => NAMES[name] ?? all);

export function convert(tokens: Token[]): Tree[] {
  return (tokens as MarkedToken[]).flatMap(convertToken);
}

function convertToken(token: MarkedToken): Tree | Tree[] {
  switch (token.type) {
    case "space":
      return [];
    case "text":
      return token.tokens ? convert(token.tokens) : resolveNames(token.text);
    case "escape":
      return token.text;
    case "html":
      return token.block ? plain(token.raw.trimEnd()) : token.raw;
    case "paragraph":
      return node("p", convert(token.tokens));
    case "heading":
      // The page itself has the first two levels.
      return node((["h3", "h4"] as const)[token.depth - 1] ?? "h5", convert(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return node(token.type, convert(token.tokens));
    case "br":
    case "hr":
      return node(token.type);
    case "codespan":
      return node("code", [token.text]);
    case "code":
      return node("pre", [node("code", [token.text])]);
    case "list":
      return token.ordered
        ? node("ol", convert(token.items), { start: String(token.start) })
        : node("ul", convert(token.items));
    case "list_item":
      return node("li", convert(token.tokens));
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return node("div", [node("table", [token.header, ...token.rows].map(tableRow))], { class: "table" });
    case "link":
      return link(token, convert(token.tokens));
    case "image":
      return link(token, [token.text || "Image"]);
    default:
      return token.raw;
  }
}

function tableRow(cells: Tokens.TableCell[]): Tree {
  return node(
    "tr",
    cells.map(({ header, tokens, align }) =>
      node(header ? "th" : "td", convert(tokens), align ? { class: align } : {}),
    ),
  );
}

function link({ href, raw }: Tokens.Link | Tokens.Image, children: Tree[]): Tree {
  const url = URL.canParse(href) ? new URL(href) : undefined;
  if (!url || !["http:", "https:", "mailto:"].includes(url.protocol)) return raw;
  return node("a", children, { href: url.href, title: url.href });
}
