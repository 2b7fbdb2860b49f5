// A model in this tab, as the chat speaks with it.

import { BlueshiftError, type Model, type Result, type StreamEvent } from "blueshift-llm";
import { newChat } from "../ui/chat.js";
import type { Piece, Speaker } from "../ui/speaker.js";
import { showSpeed, showUsage } from "./status.js";

/** A figure that changes more often than this cannot be read. */
const SPEED_INTERVAL_MS = 250;

export const codeOf = (error: unknown) => (error instanceof BlueshiftError ? error.code : undefined);

/** `reload` is offered if the model breaks. */
export function speakerOf(model: Model, reload: () => void): Speaker {
  return {
    isBlind: !model.info.sees,
    async reply(messages, options, signal, show) {
      const { finishReason, usage, performance } = await receive(model.stream(messages, { ...options, signal }), show);
      const limit = usage.totalTokens >= model.contextLength ? "context" : "tokens";
      showSpeed(performance.tokensPerSecond);
      return {
        cut: finishReason === "aborted" ? "stopped" : finishReason === "length" ? limit : undefined,
        tokens: usage.completionTokens,
        totalTokens: usage.totalTokens,
        tokensPerSecond: performance.tokensPerSecond,
        timeToFirstToken: usage.completionTokens > 0 ? performance.timeToFirstToken : undefined,
      };
    },
    remedyFor(error) {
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
    },
    showContext: (tokens) => showUsage(model, tokens),
  };
}

async function receive(events: AsyncIterable<StreamEvent>, show: (piece: Piece) => void): Promise<Result> {
  let [tokens, firstAt, shownAt] = [0, 0, 0];
  for await (const event of events) {
    if (event.type === "done") return event.result;
    if (event.type === "error") throw event.error;
    show({ text: event.token, reasoning: event.reasoning });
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
