// Where the time went, as bars.

import type { Profile, ProfileLine } from "blueshift-llm";
import { find, make, part } from "../../ui/dom.js";
import * as format from "../../ui/format.js";

const SHOWN_KERNELS = 8;
const PHASES = { prefill: "Reading the prompt", decode: "Making the reply" };

export function showProfile({ kernels, timestamps, traceJson }: Profile): void {
  const charts = Object.entries(PHASES).flatMap(([phase, title]) => {
    const lines = kernels.filter((line) => line.phase === phase);
    const totalMs = lines.reduce((sum, line) => sum + line.totalMs, 0);
    const bars = lines.slice(0, SHOWN_KERNELS).map((line) => bar(line, line.totalMs / (totalMs || 1)));
    return lines.length > 0
      ? [make("h4", {}, format.facts(title, `${totalMs.toFixed(1)} ms`)), make("ol", {}, ...bars)]
      : [];
  });
  part("profile-chart").replaceChildren(...charts);
  part("profile-clock").textContent = `Timed by the ${timestamps ? "GPU's" : "page's"} clock.`;
  const link = find("profile-trace", HTMLAnchorElement);
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(new Blob([traceJson], { type: "application/json" }));
}

function bar({ name, why, totalMs, bytesPerSecond }: ProfileLine, share: number): HTMLElement {
  const figures = format.facts(`${totalMs.toFixed(1)} ms`, !!bytesPerSecond && `${format.bytes(bytesPerSecond)}/s`);
  return make(
    "li",
    { title: why },
    make("code", {}, name),
    make("progress", { value: share, ariaHidden: "true" }),
    make("span", {}, figures),
  );
}
