// The conversation: sending, stopping and starting anew. It outlives a model, so loading another loses nothing.

import { attachments, setAttachments, setUpAttachments, type Attachment } from "./attachments.js";
import { announce, find, part } from "./dom.js";
import * as format from "./format.js";
import { failure, notify, type Notice } from "./notices.js";
import { readSettings } from "./settings.js";
import type { Ending, Speaker, Turn } from "./speaker.js";
import { clearTranscript, Exchange } from "./transcript.js";

/** How much of a reply a screen reader says unasked. */
const ANNOUNCED_CHARS = 600;
const CUTS = { stopped: "Stopped", tokens: "Reached the token limit", context: "The context is full" };

const composer = find("composer", HTMLFormElement);
const prompt = find("prompt", HTMLTextAreaElement);
const notices = part("chat-notices");

let current: Speaker | undefined;
let history: Turn[] = [];
let replying: AbortController | undefined;

export function setUpChat(): void {
  composer.onsubmit = (event) => {
    event.preventDefault();
    void send();
  };
  prompt.onkeydown = (event) => {
    // Enter also confirms a word in an input method, which Safari reports only by the key code 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    void send();
  };
  for (const starter of part("starters").querySelectorAll("button")) {
    starter.onclick = () => {
      prompt.value = starter.textContent;
      void send();
    };
  }
  part("stop").onclick = () => replying?.abort();
  part("chat").onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) replying?.abort();
  };
  part("new-chat").onclick = newChat;
  setUpAttachments((reason) => notifyInChat({ kind: "warning", title: "Not attached", lines: [reason] }));
}

export function chatWith(next: Speaker | undefined): void {
  replying?.abort();
  notices.replaceChildren();
  current = next;
  part("attach").hidden = next?.isBlind ?? false;
}

export const notifyInChat = (notice: Notice) => notify(notices, notice, prompt);

export function newChat(): void {
  replying?.abort();
  history = [];
  clearTranscript();
  notices.replaceChildren();
  current?.showContext?.(0);
  prompt.focus();
}

async function send(): Promise<void> {
  const [content, pictures] = [prompt.value.trim(), attachments()];
  if ((!content && pictures.length === 0) || !current || replying) return;
  const settings = readSettings();
  if (!settings) return;

  const speaker = current;
  const conversation = history; // A new chat may replace `history` before this reply has ended.
  const question = userTurn(content, pictures);
  const exchange = new Exchange(content, pictures);
  const stop = new AbortController();
  prompt.value = "";
  setAttachments([]);
  notices.replaceChildren();
  setReplying(stop);
  let summary = "Cut short by an error";
  try {
    const messages = [...settings.system, ...conversation, question];
    const ending = await speaker.reply(messages, settings.options, stop.signal, (piece) => exchange.append(piece));
    summary = summarize(ending);
    if (conversation === history && ending.totalTokens) speaker.showContext?.(ending.totalTokens);
    announce(`${exchange.reply.slice(0, ANNOUNCED_CHARS)} (${summary})`);
  } catch (error) {
    const remedy =
      speaker.remedyFor(error) ?? (exchange.reply ? undefined : { label: "Try again", run: () => void send() });
    if (stop.signal.aborted) summary = "Stopped";
    else notifyInChat(failure("The model could not answer", error, remedy));
    if (!exchange.reply) {
      exchange.remove();
      prompt.value = [content, prompt.value].filter(Boolean).join("\n\n");
      setAttachments([...pictures, ...attachments()]);
      return;
    }
  } finally {
    setReplying(undefined);
  }
  conversation.push(question, { role: "assistant", content: exchange.reply });
  await exchange.finish(summary);
}

function userTurn(text: string, pictures: readonly Attachment[]): Turn {
  const parts = pictures.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: parts.length === 0 ? text : [...parts, ...(text ? [{ type: "text", text }] : [])] };
}

function setReplying(stop: AbortController | undefined): void {
  replying = stop;
  // The button that has the focus is about to be hidden.
  if (stop || document.activeElement === part("stop")) prompt.focus();
  part("send").hidden = stop !== undefined;
  part("stop").hidden = stop === undefined;
}

function summarize({ cut, tokens, tokensPerSecond, timeToFirstToken }: Ending): string {
  return format.facts(
    cut && CUTS[cut],
    tokens !== undefined && format.plural(tokens, "token"),
    !!tokensPerSecond && format.speed(tokensPerSecond),
    timeToFirstToken !== undefined && `first after ${format.latency(timeToFirstToken)}`,
  );
}
