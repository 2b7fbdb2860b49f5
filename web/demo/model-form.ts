// The form that names a model and says how to load it.

import type { LoadOptions } from "blueshift-llm";
import { find, make, part, validate } from "../ui/dom.js";
import { facts } from "../ui/format.js";
import { PRESETS } from "./presets.js";

const form = find("model-form", HTMLFormElement);
const more = find("options", HTMLDetailsElement);
const model = find("model", HTMLInputElement);
const device = find("device", HTMLSelectElement);
const context = find("context", HTMLInputElement);
const quantize = find("quantize", HTMLSelectElement);
const memory = find("memory", HTMLInputElement);
const hub = find("hub", HTMLInputElement);
const token = find("token", HTMLInputElement);

type Action = (id: string) => void;

/** A link can fill the form in, but starts nothing. */
export function setUpForm(link: URLSearchParams, actions: { load: Action; check: Action }): void {
  part("presets").append(...PRESETS.map(presetCard));
  hub.value = link.get("hub") ?? "";
  device.value = link.get("device") ?? "";
  device.value ||= "auto";
  quantize.value = link.get("quantize") ?? "";
  quantize.value ||= "";
  more.open = hub.value !== "" || quantize.value !== "" || device.value !== "auto";
  setModel(link.get("model") ?? PRESETS[0].id);

  model.oninput = hub.oninput = token.oninput = refresh;
  form.noValidate = true;
  form.onsubmit = (event) => {
    event.preventDefault();
    const action = event.submitter === part("check") ? actions.check : actions.load;
    if (validate(form, () => (more.open = true))) action(model.value.trim());
  };
}

/** The link that fills the form in as it is now, for this model. */
export function linkTo(id: string): string {
  const given = { ...(hub.value && { hub: hub.value }), ...(quantize.value && { quantize: quantize.value }) };
  return `?${new URLSearchParams({ model: id, device: device.value, ...given })}`;
}

export function setModel(id: string): void {
  model.value = id;
  refresh();
}

export function setDevice(kind: "cpu"): void {
  device.value = kind;
}

export function askForToken(): void {
  more.open = true;
  token.focus();
}

/** The token is given only for the model in the form, since that is the one whose server the form shows. */
export function loadOptions(source: string | File[], isStored = false): LoadOptions {
  const secret = source === model.value.trim() && token.value.trim();
  return {
    device: device.value as LoadOptions["device"],
    context: context.value ? context.valueAsNumber : undefined,
    // A stored model's id says what type it has.
    quantize: isStored ? undefined : ((quantize.value || undefined) as LoadOptions["quantize"]),
    memory: memory.value ? memory.valueAsNumber * 1e6 : undefined,
    hub: hub.value || undefined,
    headers: secret ? { Authorization: `Bearer ${secret}` } : undefined,
  };
}

function presetCard({ id, name, size, note }: (typeof PRESETS)[number]): HTMLElement {
  return make(
    "label",
    { className: "card" },
    make("input", { type: "radio", name: "preset", value: id, onchange: () => setModel(id) }),
    make("strong", {}, name),
    make("span", { className: "hint" }, facts(size, note)),
  );
}

function refresh(): void {
  for (const radio of part("presets").querySelectorAll("input")) radio.checked = radio.value === model.value.trim();
  const host = serverOf(model.value.trim());
  const tokenNote = token.value ? ", which gets your token. This page does not keep it" : "";
  part("destination").textContent = host ? `From ${host}${tokenNote}` : "";
}

function serverOf(id: string): string | undefined {
  const repository = /^\w[\w.-]*\/\w[\w.-]*(?=$|[@:])/.exec(id)?.[0];
  const address = repository && !/\.gguf$/i.test(repository) ? hub.value || hub.placeholder : id;
  return id && URL.canParse(address, location.href) ? new URL(address, location.href).host : undefined;
}
