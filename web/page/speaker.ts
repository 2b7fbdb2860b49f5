// A model on the server, as the chat speaks with it.

import { newChat } from "../ui/chat.js";
import type { Ending, Options, Speaker } from "../ui/speaker.js";
import { events, request, ServerError } from "./api.js";

/** `model` gives the name that is chosen. `connect` is offered if the key or the list of models no longer holds. */
export function serverSpeaker(model: () => string, connect: () => void): Speaker {
  return {
    async reply(messages, options, signal, show) {
      const body = {
        model: model(),
        messages,
        ...fields(options),
        stream: true,
        stream_options: { include_usage: true },
      };
      const [ending, sentAt]: [Ending, number] = [{}, performance.now()];
      let isCut = false;
      try {
        const response = await request("v1/chat/completions", body, signal);
        for await (const { choices, usage } of events(response)) {
          const { content, reasoning_content: reasoning } = choices[0]?.delta ?? {};
          if (content || reasoning) {
            ending.timeToFirstToken ??= performance.now() - sentAt;
            show({ text: content ?? "", reasoning });
          }
          isCut ||= choices[0]?.finish_reason === "length";
          ending.tokens = usage?.completion_tokens ?? ending.tokens;
        }
      } catch (error) {
        if (!signal.aborted || ending.timeToFirstToken === undefined) throw error;
        return { ...ending, cut: "stopped" };
      }
      const { tokens = 0, timeToFirstToken } = ending;
      if (isCut) ending.cut = tokens < (options.maxTokens ?? Infinity) ? "context" : "tokens";
      if (timeToFirstToken === undefined || tokens < 2) return ending;
      return { ...ending, tokensPerSecond: (1000 * (tokens - 1)) / (performance.now() - sentAt - timeToFirstToken) };
    },
    remedyFor(error) {
      if (!(error instanceof ServerError)) return undefined;
      if (error.code === "context_length_exceeded") return { label: "Start a new chat", run: newChat };
      if (error.status === 401) return { label: "Enter the key", run: connect };
      return error.status === 404 ? { label: "List the models again", run: connect } : undefined;
    },
  };
}

/** The API has the options' names in snake case. */
function fields({ think, ...sampling }: Options): object {
  const renamed = Object.entries(sampling).map(
    ([name, value]) => [name.replace(/[A-Z]/g, "_$&").toLowerCase(), value] as const,
  );
  return { ...Object.fromEntries(renamed), ...(think === false && { reasoning_effort: "none" }) };
}
