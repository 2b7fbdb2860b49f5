// Errors, warnings and findings, each with a way on where there is one.

import { make } from "./dom.js";

export interface Remedy {
  label: string;
  run: () => void;
}

export interface Notice {
  kind: "error" | "warning" | "success";
  title: string;
  lines: readonly string[];
  remedy?: Remedy;
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

/** A message may also start with the name of a model or a file, which is left as it is. */
const capitalize = (line: string) => line.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());

export function failure(title: string, error: unknown, remedy?: Remedy): Notice {
  return { kind: "error", title, lines: [messageOf(error)], remedy };
}

/** Adds a notice to `area`. Dismissing it takes its button away, so the focus moves on to `next`. */
export function notify(area: HTMLElement, { kind, title, lines, remedy }: Notice, next: HTMLElement): void {
  const button = (label: string, run?: () => void) => {
    const onclick = () => {
      notice.remove();
      next.focus();
      run?.();
    };
    return make("button", { onclick }, label);
  };
  const notice = make(
    "div",
    { className: `notice ${kind}` },
    make("div", { role: "alert" }, make("strong", {}, title), ...lines.map((line) => make("p", {}, capitalize(line)))),
    make("div", { className: "row" }, ...(remedy ? [button(remedy.label, remedy.run)] : []), button("Dismiss")),
  );
  area.append(notice);
  notice.scrollIntoView({ block: "nearest" });
}
