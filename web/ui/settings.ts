// The system prompt and the options of a reply. Each field is named after its option, and left out if empty.

import { find, part, validate } from "./dom.js";
import type { Options, Turn } from "./speaker.js";

/** `undefined` if a field is not valid. The browser then points at it. */
export function readSettings(): { system: Turn[]; options: Options } | undefined {
  const reveal = () => part("panel").checkVisibility() || part("panel").showPopover();
  if (!validate(find("settings", HTMLFormElement), reveal)) return undefined;
  const content = find("system", HTMLTextAreaElement).value.trim();
  const filled = [...part("sampling").querySelectorAll("input")].filter((input) => input.value !== "");
  return {
    system: content ? [{ role: "system", content }] : [],
    options: {
      ...Object.fromEntries(filled.map((input) => [input.name, input.valueAsNumber])),
      ...(!find("think", HTMLInputElement).checked && { think: false }),
    },
  };
}
