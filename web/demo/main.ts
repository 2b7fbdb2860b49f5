// The page's start, and the life of its model: check it, load it, chat with it, replace it.

import { inspect, load, type Inspection, type Model } from "blueshift-llm";
import { chatWith, notifyInChat, setUpChat } from "../ui/chat.js";
import { announce, part } from "../ui/dom.js";
import { watchFiles } from "./files.js";
import * as format from "../ui/format.js";
import { resetInspector, setUpInspector } from "./inspector/index.js";
import { askForToken, linkTo, loadOptions, setDevice, setModel, setUpForm } from "./model-form.js";
import { failure, notify, type Notice, type Remedy } from "../ui/notices.js";
import { reloadGivesThreads, workOffline } from "./offline.js";
import { isBusy, withProgress } from "./progress.js";
import { codeOf, speakerOf } from "./speaker.js";
import { describeDevice, showModel } from "./status.js";
import { showStored } from "./stored.js";

let model: Model | undefined;

setUpForm(new URLSearchParams(location.search), { load: (id) => void open(id, id), check: (id) => void check(id) });
watchFiles(
  ({ files, name }) => void open(files, name),
  (error) => report(failure("The folder could not be read", error)),
);
setUpChat();
setUpInspector(
  () => model,
  () => loadOptions([]).device,
);
part("open-inspector").onclick = () => show("inspector");
part("switch-view").onclick = () => show(model && part("chat").hidden ? "chat" : "picker");
void listStored();
workOffline();

function show(view: "picker" | "chat" | "inspector"): void {
  for (const name of ["picker", "chat", "inspector"]) part(name).hidden = view !== name;
  part("new-chat").hidden = view !== "chat";
  part("open-inspector").hidden = view === "inspector";
  part("switch-view").hidden = !model && view === "picker";
  part("switch-view").textContent = model && view !== "chat" ? "Back to the chat" : "Models";
  part(view === "chat" ? "prompt" : `${view}-title`).focus();
}

function report(notice: Notice): void {
  if (part("picker").hidden) show("picker");
  notify(part("picker-notices"), notice, part("load"));
}

function listStored(): Promise<void> {
  return showStored((id) => void open(id, id, true));
}

async function check(id: string): Promise<void> {
  part("picker-notices").replaceChildren();
  try {
    report(describe(await withProgress((progress) => inspect(id, { ...loadOptions(id), ...progress }))));
  } catch (error) {
    reportFailure("The model could not be checked", error, id, () => void check(id));
  }
}

function describe({ model, device, fits, plan, problem, stored, downloadBytes, totalBytes }: Inspection): Notice {
  const rest = downloadBytes < totalBytes ? ` of ${format.bytes(totalBytes)}` : "";
  return {
    kind: fits ? "success" : "warning",
    title: format.facts(
      fits ? "It fits" : "It does not fit",
      stored ? "already stored" : `${format.bytes(downloadBytes)}${rest} to download`,
    ),
    lines: [
      ...(problem ? [problem] : []),
      ...(plan && !plan.whole ? [`It runs in parts, and more slowly: ${plan.summary}.`] : []),
      format.facts(model.family, format.parameters(model.parameters), `${format.bytes(model.weightBytes)} in memory`),
      `${describeDevice(device)}. ${device.reason}`,
    ],
  };
}

async function open(source: string | File[], name: string, isStored = false): Promise<void> {
  if (isBusy()) return;
  const again = () => void open(source, name, isStored);
  show("picker");
  part("picker-notices").replaceChildren();
  try {
    model = await withProgress(async (progress) => {
      const options = { ...loadOptions(source, isStored), ...progress };
      // Two models may not fit where one does, but a mistyped name or a stray file should not cost the one there is.
      if (model) await inspect(source, options).then(unload);
      return load(source, options);
    });
    chatWith(speakerOf(model, again));
    showModel(model, name);
    resetInspector(true);
    show("chat");
    announce(`${name} is ready`);
    warnAbout(model, source);
  } catch (error) {
    reportFailure("The model could not be loaded", error, source, again);
  }
  await listStored();
}

async function unload(): Promise<void> {
  const previous = model;
  model = undefined;
  chatWith(undefined);
  showModel(undefined);
  resetInspector(false);
  part("switch-view").hidden = true;
  await previous?.unload();
}

function warnAbout({ warnings, device, storage }: Model, source: string | File[]): void {
  if (warnings.length > 0) notifyInChat({ kind: "warning", title: "Loaded, with a warning", lines: warnings });
  if (device.kind === "cpu" && storage && storage !== "memory" && typeof source === "string" && reloadGivesThreads()) {
    const link = linkTo(source);
    notifyInChat({
      kind: "success",
      title: "It can go faster",
      lines: ["After a reload this page can use more processor cores. The model stays stored."],
      remedy: { label: "Reload the page", run: () => location.replace(link) },
    });
  }
}

function reportFailure(title: string, error: unknown, source: string | File[], again: () => void): void {
  if (codeOf(error) === "aborted") announce("Cancelled");
  else report(failure(title, error, remedyFor(error, source, again)));
}

function remedyFor(error: unknown, source: string | File[], again: () => void): Remedy | undefined {
  switch (codeOf(error)) {
    case "unauthorized":
      return {
        label: "Enter an access token",
        run() {
          if (typeof source === "string") setModel(source);
          askForToken();
        },
      };
    case "no-gpu":
    case "device-lost":
      return {
        label: "Use the CPU",
        run() {
          setDevice("cpu");
          again();
        },
      };
    case "network":
    case "storage":
    case "internal":
      return { label: "Try again", run: again };
    default:
      return undefined;
  }
}
