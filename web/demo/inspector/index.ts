// The inspector: one short reply with all that can be seen of it, and the self-check.

import { verify, type LoadOptions, type Model, type Result } from "blueshift-llm";
import { announce, copyButton, find, make, part } from "../../ui/dom.js";
import { failure, notify } from "../../ui/notices.js";
import { showHeat } from "./heat.js";
import { showProfile } from "./profile.js";
import { showTokens, type Drawn } from "./tokens.js";

const ALTERNATIVES = 5;

const form = find("inspector-form", HTMLFormElement);
const notices = part("inspector-notices");

let running: AbortController | undefined;

/** `device` gives the one that the self-check takes. */
export function setUpInspector(current: () => Model | undefined, device: () => LoadOptions["device"]): void {
  form.onsubmit = (event) => {
    event.preventDefault();
    const model = current();
    if (model) void busy("The reply could not be inspected", (signal) => inspect(model, signal));
  };
  part("self-check").onclick = () => void busy("The self-check could not run", (signal) => check(device(), signal));
  part("inspector-stop").onclick = () => running?.abort();
}

/** What was seen of one model says nothing of the next. */
export function resetInspector(hasModel: boolean): void {
  running?.abort();
  part("findings").hidden = true;
  form.hidden = !hasModel;
  part("inspector-empty").hidden = hasModel;
}

async function busy(title: string, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
  if (running) return;
  const { signal } = (running = new AbortController());
  notices.replaceChildren();
  part("inspector-busy").hidden = false;
  try {
    await work(signal);
  } catch (error) {
    if (!signal.aborted) notify(notices, failure(title, error), part("self-check"));
  } finally {
    running = undefined;
    part("inspector-busy").hidden = true;
  }
}

async function inspect(model: Model, signal: AbortSignal): Promise<void> {
  const prompt = find("inspector-prompt", HTMLInputElement).value;
  const maxTokens = find("inspector-tokens", HTMLInputElement).valueAsNumber;
  const probes = [{ stage: "layer_out", dims: [] }] as const;
  const drawn: Drawn[] = [];
  let result: Result | undefined;
  const options = { maxTokens, temperature: 0, logprobs: ALTERNATIVES, probes, profile: true, signal };
  for await (const event of model.stream(prompt, options)) {
    if (event.type === "error") throw event.error;
    if (event.type === "done") result = event.result;
    else if (event.logprobs) drawn.push({ id: event.tokenId, ...event.logprobs });
  }
  if (!result?.profile || signal.aborted) return;

  const ids = new Set(drawn.flatMap(({ id, top }) => [id, ...top.map(({ tokenId }) => tokenId)]));
  const spell = async (id: number) => [id, (await model.decode([id]).catch(() => "")) || `⟨${id}⟩`] as const;
  const texts = new Map(await Promise.all([...ids].map(spell)));
  showTokens(drawn, texts);
  showHeat(
    result.probes,
    result.usage.promptTokens,
    drawn.map(({ id }) => texts.get(id) ?? ""),
  );
  showProfile(result.profile);
  part("findings").hidden = false;
  if (result.warnings.length > 0)
    notify(notices, { kind: "warning", title: "With a warning", lines: result.warnings }, form);
  announce(`Inspected ${drawn.length} tokens`);
}

async function check(device: LoadOptions["device"], signal: AbortSignal): Promise<void> {
  part("self-check-result").replaceChildren();
  const { ok, report } = await verify(null, { device, signal });
  const verdict = ok ? "This device computes the right thing" : "This device gives wrong results";
  const parts = [make("strong", {}, verdict), make("pre", {}, report), copyButton("Copy the report", () => report)];
  part("self-check-result").append(make("div", { className: `notice ${ok ? "success" : "error"}` }, ...parts));
  announce(verdict);
}
