// Draws Markdown as it arrives: at most once a frame, and only the blocks that can still change.

import { copyButton } from "../dom.js";
import { parseInWorker } from "./parser.js";
import { WINDOW, type Tree } from "./tree.js";

/** Layout and paint visit every sibling of a block that changes, so final blocks are left behind in groups. */
const GROUP_BLOCKS = 100;

export class MarkdownView {
  /** Resolves once all that was appended is on screen. */
  drawn = Promise.resolve();
  #group = document.createElement("div");
  #drawing = false;
  #waiting = "";
  /** The blocks at the end of `#group` that are not final, and their source. */
  #open = { blocks: [] as Tree[], source: "" };
  #settled = 0;

  constructor(root: HTMLElement) {
    root.append(this.#group);
  }

  append(piece: string): void {
    this.#waiting += piece.replaceAll("\r", "");
    if (!this.#drawing) this.drawn = this.#draw();
  }

  async #draw(): Promise<void> {
    this.#drawing = true;
    while (this.#waiting) {
      const room = WINDOW - this.#open.source.length;
      const text = this.#open.source + this.#waiting.slice(0, room);
      this.#waiting = this.#waiting.slice(room);
      const { blocks, settled, rest } = await parseInWorker(text);
      await new Promise(requestAnimationFrame);
      patch(this.#group, this.#settled, this.#open.blocks, blocks);
      this.#settled += settled;
      this.#open = { blocks: blocks.slice(settled), source: rest };
      if (this.#settled >= GROUP_BLOCKS) this.#startGroup();
    }
    this.#drawing = false;
  }

  #startGroup(): void {
    const next = document.createElement("div");
    next.append(...[...this.#group.children].slice(this.#settled));
    this.#group.after(next);
    this.#group = next;
    this.#settled = 0;
  }
}

/** Changes the children from `offset` on, which show `before`. Nodes are kept where they can be, and a selection too. */
function patch(parent: Node, offset: number, before: Tree[], after: Tree[]): void {
  for (let index = before.length - 1; index >= after.length; index--) parent.childNodes[offset + index]?.remove();
  after.forEach((tree, index) => {
    const [old, shown] = [before[index], parent.childNodes[offset + index]];
    if (old === undefined || !shown) parent.appendChild(build(tree));
    else if (!update(shown, old, tree)) shown.replaceWith(build(tree));
  });
}

function update(shown: Node, old: Tree, tree: Tree): boolean {
  if (typeof old === "string" || typeof tree === "string") {
    if (typeof old !== "string" || typeof tree !== "string" || !tree.startsWith(old)) return false;
    if (tree !== old) (shown as Text).appendData(tree.slice(old.length));
    return true;
  }
  if (old.tag !== tree.tag || JSON.stringify(old.attributes) !== JSON.stringify(tree.attributes)) return false;
  patch(shown, 0, old.children, tree.children);
  return true;
}

function build(tree: Tree): Node {
  if (typeof tree === "string") return new Text(tree);
  const element = document.createElement(tree.tag);
  for (const [name, value] of Object.entries(tree.attributes)) element.setAttribute(name, value);
  element.append(...tree.children.map(build));
  if (tree.tag === "a") Object.assign(element, { target: "_blank", rel: "noopener noreferrer" });
  if (tree.tag === "pre") element.append(copyButton("Copy the code", () => element.firstChild?.textContent ?? ""));
  return element;
}
