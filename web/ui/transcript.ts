// The conversation on screen.

import { thumbnail, type Attachment } from "./attachments.js";
import { copyButton, make, part } from "./dom.js";
import { MarkdownView } from "./markdown/view.js";
import type { Piece } from "./speaker.js";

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
  #reasoning?: MarkdownView;

  constructor(question: string, pictures: readonly Attachment[]) {
    this.#question = make("article", { className: "question", ariaLabel: "You", dir: "auto" }, question);
    if (pictures.length > 0) this.#question.prepend(make("div", { className: "pictures" }, ...pictures.map(thumbnail)));
    turns.append(this.#question, this.#answer);
    following = true;
  }

  append({ text, reasoning }: Piece): void {
    if (reasoning) (this.#reasoning ??= this.#fold()).append(reasoning);
    this.reply += text;
    this.#markdown.append(text);
  }

  #fold(): MarkdownView {
    const body = make("div", { className: "markdown", dir: "auto" });
    this.#body.before(make("details", { className: "reasoning" }, make("summary", {}, "Reasoning"), body));
    return new MarkdownView(body);
  }

  async finish(summary: string): Promise<void> {
    await Promise.all([this.#markdown.drawn, this.#reasoning?.drawn]);
    const copy = copyButton("Copy the reply", () => this.reply);
    this.#answer.append(make("footer", { className: "row hint" }, make("span", {}, summary), copy));
    this.#answer.ariaBusy = "false";
  }

  remove(): void {
    this.#question.remove();
    this.#answer.remove();
  }
}
