// The conversation on screen.

import { copyButton, make, part } from "./dom.js";
import { MarkdownView } from "./markdown/view.js";

const scroller = part("scroller");
const turns = part("turns");

// The view follows a growing reply until the reader scrolls up, and again once they are back at the end.
let following = true;
let lastTop = 0;
scroller.onscroll = () => {
  const atEnd = scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop < 8;
  if (atEnd || scroller.scrollTop < lastTop) following = atEnd;
  lastTop = scroller.scrollTop;
};
const resizes = new ResizeObserver(() => following && scroller.scrollTo(0, scroller.scrollHeight));
resizes.observe(turns);
resizes.observe(scroller);

export const clearTranscript = () => turns.replaceChildren();

/** A question and its reply. */
export class Exchange {
  reply = "";
  readonly #body = make("div", { className: "markdown", dir: "auto" });
  readonly #markdown = new MarkdownView(this.#body);
  readonly #answer = make("article", { className: "reply", ariaLabel: "Model", ariaBusy: "true" }, this.#body);
  readonly #question: HTMLElement;

  constructor(question: string) {
    this.#question = make("article", { className: "question", ariaLabel: "You", dir: "auto" }, question);
    turns.append(this.#question, this.#answer);
    following = true;
  }

  append(piece: string): void {
    this.reply += piece;
    this.#markdown.append(piece);
  }

  async finish(summary: string): Promise<void> {
    await this.#markdown.drawn;
    const copy = copyButton("Copy the reply", () => this.reply);
    this.#answer.append(make("footer", { className: "row hint" }, make("span", {}, summary), copy));
    this.#answer.ariaBusy = "false";
  }

  remove(): void {
    this.#question.remove();
    this.#answer.remove();
  }
}
