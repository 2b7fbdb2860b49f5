// The system prompt and the sampling settings. Each field is named after its option, and left out if empty.

import type { GenerateOptions, Message } from "blueshift-llm";
import { find, part, validate } from "./dom.js";

/** `undefined` if a field is not valid. The browser then points at it. */
export function readSettings(): { system: Message[]; sampling: GenerateOptions } | undefined {
  const reveal = () => part("panel").checkVisibility() || part("panel").showPopover();
  if (!validate(find("settings", HTMLFormElement), reveal)) return undefined;
  const content = find("system", HTMLTextAreaElement).value.trim();
  const filled = [...part("sampling").querySelectorAll("input")].filter((input) => input.value !== "");
  return {
    system: content ? [{ role: "system", content }] : [],
    sampling: Object.fromEntries(filled.map((input) => [input.name, input.valueAsNumber])),
  };
}
