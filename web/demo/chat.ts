// The conversation: sending, stopping and starting anew. It outlives a model, so loading another loses nothing.

import type { Message, Model, Result, StreamEvent } from "blueshift-llm";
import { announce, find, part } from "./dom.js";
import * as format from "./format.js";
import { codeOf, failure, notify, type Notice, type Remedy } from "./notices.js";
import { readSettings } from "./settings.js";
import { showSpeed, showUsage } from "./status.js";
import { clearTranscript, Exchange } from "./transcript.js";

/** A figure that changes more often than this cannot be read. */
const SPEED_INTERVAL_MS = 250;
/** How much of a reply a screen reader says unasked. */
const ANNOUNCED_CHARS = 600;

const composer = find("composer", HTMLFormElement);
const prompt = find("prompt", HTMLTextAreaElement);
const notices = part("chat-notices");

let current: { model: Model; reload: () => void } | undefined;
let history: Message[] = [];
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
}

/** `reload` is offered if the model breaks. */
export function chatWith(next: typeof current): void {
  replying?.abort();
  notices.replaceChildren();
  current = next;
}

export const notifyInChat = (notice: Notice) => notify(notices, notice, prompt);

function newChat(): void {
  replying?.abort();
  history = [];
  clearTranscript();
  notices.replaceChildren();
  if (current) showUsage(current.model, 0);
  prompt.focus();
}

async function send(): Promise<void> {
  const content = prompt.value.trim();
  if (!content || !current || replying) return;
  const settings = readSettings();
  if (!settings) return;

  const { model, reload } = current;
  const conversation = history; // A new chat may replace `history` before this reply has ended.
  const question = { role: "user", content };
  const exchange = new Exchange(content);
  const stop = new AbortController();
  prompt.value = "";
  notices.replaceChildren();
  setReplying(stop);
  let summary = "Cut short by an error";
  try {
    const messages = [...settings.system, ...conversation, question];
    const result = await receive(model.stream(messages, { ...settings.sampling, signal: stop.signal }), exchange);
    summary = summarize(result, model);
    showSpeed(result.performance.tokensPerSecond);
    if (conversation === history) showUsage(model, result.usage.totalTokens);
    announce(`${exchange.reply.slice(0, ANNOUNCED_CHARS)} (${summary})`);
  } catch (error) {
    const remedy =
      remedyFor(error, reload) ?? (exchange.reply ? undefined : { label: "Try again", run: () => void send() });
    if (stop.signal.aborted) summary = "Stopped";
    else notifyInChat(failure("The model could not answer", error, remedy));
    if (!exchange.reply) {
      exchange.remove();
      prompt.value = [content, prompt.value].filter(Boolean).join("\n\n");
      return;
    }
  } finally {
    setReplying(undefined);
  }
  conversation.push(question, { role: "assistant", content: exchange.reply });
  await exchange.finish(summary);
}

function setReplying(stop: AbortController | undefined): void {
  replying = stop;
  // The button that has the focus is about to be hidden.
  if (stop || document.activeElement === part("stop")) prompt.focus();
  part("send").hidden = stop !== undefined;
  part("stop").hidden = stop === undefined;
}

async function receive(events: AsyncIterable<StreamEvent>, exchange: Exchange): Promise<Result> {
  let [tokens, firstAt, shownAt] = [0, 0, 0];
  for await (const event of events) {
    if (event.type === "done") return event.result;
    if (event.type === "error") throw event.error;
    exchange.append(event.token);
    const now = performance.now();
    if (tokens === 0) firstAt = shownAt = now;
    if (now - shownAt > SPEED_INTERVAL_MS) {
      showSpeed((1000 * tokens) / (now - firstAt));
      shownAt = now;
    }
    tokens++;
  }
  throw new Error("The reply ended without a result.");
}

function summarize({ finishReason, usage, performance }: Result, model: Model): string {
  const limit = usage.totalTokens >= model.contextLength ? "The context is full" : "Reached the token limit";
  return format.facts(
    finishReason === "aborted" && "Stopped",
    finishReason === "length" && limit,
    format.plural(usage.completionTokens, "token"),
    performance.tokensPerSecond > 0 && format.speed(performance.tokensPerSecond),
    usage.completionTokens > 0 && `first after ${format.latency(performance.timeToFirstToken)}`,
  );
}

function remedyFor(error: unknown, reload: () => void): Remedy | undefined {
  switch (codeOf(error)) {
    case "context-length":
    case "out-of-memory":
      return { label: "Start a new chat", run: newChat };
    case "device-lost":
    case "internal":
    case "unloaded":
      return { label: "Load the model again", run: reload };
    default:
      return undefined;
  }
}
