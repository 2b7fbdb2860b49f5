// A reply, coloured by how likely each token was, and the tokens that might have come instead.

import type { Logprobs } from "blueshift-llm";
import { make, part } from "../../ui/dom.js";

export interface Drawn extends Logprobs {
  id: number;
}

const percent = (logprob: number) => `${(100 * Math.exp(logprob)).toFixed(1)}%`;

export function showTokens(drawn: Drawn[], texts: Map<number, string>): void {
  const tokens = drawn.map((token) => {
    const button = make("button", { type: "button", title: percent(token.logprob) }, texts.get(token.id) ?? "");
    button.style.setProperty("--doubt", `${Math.round(100 * (1 - Math.exp(token.logprob)))}%`);
    button.onclick = button.onfocus = button.onpointerenter = () => choose(button, token);
    return button;
  });
  function choose(button: HTMLElement, { id, top }: Drawn): void {
    for (const other of tokens) other.ariaCurrent = other === button ? "true" : null;
    const rows = top.map(({ tokenId, logprob }) =>
      make(
        "li",
        { className: tokenId === id ? "chosen" : "" },
        make("code", {}, JSON.stringify(texts.get(tokenId))),
        make("progress", { value: Math.exp(logprob), ariaHidden: "true" }),
        make("span", {}, percent(logprob)),
      ),
    );
    part("alternatives").replaceChildren(...rows);
  }
  part("reply-tokens").replaceChildren(...tokens);
  if (tokens[0] && drawn[0]) choose(tokens[0], drawn[0]);
}
