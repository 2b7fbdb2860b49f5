// The list of models that this browser keeps.

import { listModels, removeModel, storageUsage, type StoredModel } from "blueshift-llm";
import { announce, make, part } from "../ui/dom.js";
import { bytes, facts } from "../ui/format.js";
import { failure, messageOf, notify } from "../ui/notices.js";

export async function showStored(load: (id: string) => void): Promise<void> {
  try {
    const [models, { modelBytes, usedBytes = 0, quotaBytes }] = await Promise.all([listModels(), storageUsage()]);
    part("stored-list").replaceChildren(...models.map((model) => row(model, load)));
    part("stored-usage").textContent = facts(
      models.length > 0 ? `Models take ${bytes(modelBytes)}` : "Nothing yet. A stored model also works offline",
      quotaBytes !== undefined && `about ${bytes(Math.max(quotaBytes - usedBytes, 0))} free`,
    );
  } catch (error) {
    part("stored-usage").textContent = messageOf(error);
  }
}

function row({ id, bytes: size, complete }: StoredModel, load: (id: string) => void): HTMLElement {
  const button = (verb: string, onclick: () => unknown) =>
    make("button", { ariaLabel: `${verb} ${id}`, onclick }, verb);
  const remove = async () => {
    if (!confirm(`Delete ${id} from this browser? It can be downloaded again.`)) return;
    try {
      await removeModel(id);
      announce(`Deleted ${id}`);
    } catch (error) {
      notify(part("picker-notices"), failure("The model was not deleted", error), part("stored-title"));
    }
    await showStored(load);
    part("stored-title").focus({ preventScroll: true });
  };
  const state = make("span", { className: "hint" }, facts(bytes(size), !complete && "partly downloaded"));
  return make(
    "li",
    { className: "row" },
    make("div", {}, make("span", {}, id), state),
    button(complete ? "Load" : "Resume", () => load(id)),
    button("Delete", remove),
  );
}
