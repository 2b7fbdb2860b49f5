// The server's chat page: it asks which models there are, with a key if the server wants one, and then chats.

import { chatWith, setUpChat } from "../ui/chat.js";
import { find, part } from "../ui/dom.js";
import { failure, notify, type Notice } from "../ui/notices.js";
import { request, ServerError, setKey } from "./api.js";
import { serverSpeaker } from "./speaker.js";

const model = find("model", HTMLSelectElement);
const key = find("key", HTMLInputElement);
const notices = part("door-notices");
const again = { label: "Try again", run: () => void connect() };

setUpChat();
chatWith(serverSpeaker(() => model.value, again.run));
part("key-form").onsubmit = (event) => {
  event.preventDefault();
  setKey(key.value.trim());
  void connect();
};
void connect();

async function connect(): Promise<void> {
  notices.replaceChildren();
  try {
    const { data } = (await (await request("v1/models")).json()) as { data: { id: string }[] };
    const chosen = model.value || new URLSearchParams(location.search).get("model");
    model.replaceChildren(...data.map(({ id }) => new Option(id, id, false, id === chosen)));
    if (data.length > 0) return show("chat");
    const lines = ["Download one with blueshift pull, or name one to blueshift serve."];
    report({ kind: "warning", title: "The server has no models", lines, remedy: again });
  } catch (error) {
    if (!(error instanceof ServerError && error.status === 401)) {
      return report(failure("The models could not be listed", error, again));
    }
    show("key");
    if (key.value) notify(notices, { kind: "error", title: "The server refused this key", lines: [] }, key);
  }
}

function show(view: "chat" | "key" | "notice"): void {
  part("door").hidden = view === "chat";
  part("key-form").hidden = view !== "key";
  part("chat").hidden = part("new-chat").hidden = model.hidden = view !== "chat";
  part({ chat: "prompt", key: "key", notice: "door" }[view]).focus();
}

function report(notice: Notice): void {
  show("notice");
  notify(notices, notice, part("door"));
}
