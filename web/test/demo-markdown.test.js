// The pages' Markdown parser, which sees a reply piece by piece and never more than a window of it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { marked } from "marked";
import { parse } from "../ui/markdown/parse.ts";
import { WINDOW } from "../ui/markdown/tree.ts";

function inPieces(text, size) {
  const final = [];
  let [open, rest, widest] = [[], "", 0];
  for (let at = 0; at < text.length;) {
    const piece = text.slice(at, at + Math.min(size, WINDOW - rest.length));
    assert.ok(piece, "a full window was not shortened");
    at += piece.length;
    const parsed = parse(rest + piece);
    final.push(...parsed.blocks.slice(0, parsed.settled));
    [open, rest] = [parsed.blocks.slice(parsed.settled), parsed.rest];
    widest = Math.max(widest, rest.length);
  }
  return { blocks: [...final, ...open], widest };
}

const textOf = (tree) => (typeof tree === "string" ? tree : tree.children.map(textOf).join(""));

const BLOCKS = [
  "# Title",
  "Title\n=====",
  "Some *text* with `code`,\nand a [link](https://example.com).",
  "1. one\n\n2. two\n   - inner\n\n   more\n\n10. ten",
  "- [x] done\n- open ",
  "```js\nlet a;\n\n\n# no title\n```",
  "    indented\n\n    code",
  "> quote\nlazy\n> - item\nlazy",
  "| a | b |\n|---|--:|\n| 1 | 2 |",
  "<div>\n<b>raw</b>\n</div>",
  "[name]: https://example.com",
  "---",
];

/** As marked would write it, but for the page's own ways: its levels of headings, and its tables' classes. */
function html(tree) {
  if (typeof tree === "string") return tree.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const { tag, attributes, children } = tree;
  const [name, inner] = [tag.replace(/^h(\d)/, (_, level) => `h${level - 2}`), children.map(html).join("")];
  const { href, start = "1", class: align } = attributes;
  const kept = Object.entries({ href, align, start: start !== "1" && start }).filter(([, value]) => value);
  const open = `<${[name, ...kept.map(([key, value]) => `${key}="${value}"`)].join(" ")}>`;
  return tag === "div" ? inner : ["br", "hr"].includes(tag) ? open : `${open}${inner}</${name}>`;
}

test("what models write is read as marked reads it", () => {
  const tidy = (text) => text.replace(/<\/?t(head|body)>| class="language-\w+"|\n(?=<|$)|(?<=>)\n/g, "");
  const samples = [
    "# One\n## Two ##\n### Three\ntext\nmore  \nand\\\nlast",
    "Big\n===\nSmall\n---\n\n***\n#hashtag",
    "**bold**, *slanted*, __bold__, _slanted_, ~~gone~~, **a *b***, *a **b** c*, **`a*b`**",
    "2 * 3 * 4, snake_case_name, a ** b, \\*not\\*, `` a`b ``, `*x*`, a ` b, **open, C:\\dir",
    "[a *b*](https://example.com/x_(y)), <https://example.com/z>, and (https://example.com/a_b_c). 1 < 2 &amp; &#233;",
    "Steps:\n1. **One:** first\n   - a\n   - b\n2. Two\nlazy\n10. Ten\n\nAfter",
    "- a\n\n- b\n  ```sh\n  ls\n\n    -l\n  ```\n\n  more\n* other\n\t* tab",
    "3) three\n4) four\n- - -\n-not\n1.5 is a number",
    "````md\n```\n# inner\n```\n````\n~~~\n<b>\n~~~\n\n    four\n\n    spaces\n\n```py\nopen",
    "> a\nlazy\n>\n> > deep\n>\n> - item\n\nout",
    "Text\n| a | b \\| c | d |\n|:--|:-:|--:|\n| `1` | **2** |\n| 3 | 4 | 5 | 6 |\n\nx | y\n--- | ---\n1 | 2",
  ];
  for (const text of samples) {
    assert.equal(tidy(parse(text).blocks.map(html).join("")), tidy(marked.parse(text, { breaks: true })), text);
  }
});

test("a reply in pieces gives the blocks of the whole", () => {
  for (const gap of ["\n", "\n\n"]) {
    for (const first of BLOCKS) {
      const text = BLOCKS.map((second) => first + gap + second).join(gap);
      for (const size of [1, 7]) assert.deepEqual(inPieces(text, size).blocks, parse(text).blocks, first);
    }
  }
});

test("only the last blocks are parsed again", () => {
  const text = `${BLOCKS.join("\n\n")}\n\n`.repeat(20);
  assert.ok(inPieces(text, 16).widest < 200);
});

test("code and tables that are longer than the window stay code and tables", () => {
  const lines = Array.from({ length: 1000 }, (_, index) => `# line ${index} of a *long* block`);
  const code = inPieces(`Code:\n\n\`\`\`py\n${lines.join("\n")}\n\`\`\`\n\nDone.`, 500).blocks;
  assert.deepEqual([code.shift(), code.pop()].map(textOf), ["Code:", "Done."]);
  assert.deepEqual(new Set(code.map((block) => block.tag)), new Set(["pre"]));
  assert.equal(code.map(textOf).join("\n"), lines.join("\n"));

  const tables = inPieces(`| Head |\n|---|\n${lines.map((line) => `| ${line} |`).join("\n")}`, 500).blocks;
  const rows = tables.flatMap((block) => block.children[0].children.slice(1));
  assert.deepEqual(
    rows.map(textOf),
    lines.map((line) => line.replaceAll("*", "")),
  );
});

test("a text with no gaps loses nothing", () => {
  const text = "a😀".repeat(WINDOW);
  const { blocks } = inPieces(text, WINDOW);
  assert.equal(blocks.map(textOf).join(""), text);
  assert.ok(blocks.every((block) => textOf(block).isWellFormed()));
});

test("a small text that describes a huge or deep tree is shown as it is", () => {
  const hugeTable = `${"|a".repeat(300)}\n${"|-".repeat(300)}\n${"x\n".repeat(300)}`;
  for (const text of [hugeTable, `${">".repeat(5000)} deep`, `${"- ".repeat(100)}deep`]) {
    assert.deepEqual(parse(text).blocks.map(textOf), [text]);
  }
});
