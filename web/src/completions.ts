// `model.chat.completions`. The wasm module reads the request and writes the response, with the server's own code.

import type { Connection } from "./connection.js";
import { aborted, BlueshiftError } from "./errors.js";
import { follow, type Listening } from "./follow.js";
import type { ChatCompletionChunk, ChatCompletionRequest, ChatCompletions, CompletionOptions } from "./types/index.js";
import { checkCallbacks } from "./options.js";
import { completionInput } from "./pictures/gather.js";
import type { Generated } from "./protocol.js";

type Event = "started" | ChatCompletionChunk;

export function completions(connection: Connection, noteReply: (reply: Generated) => void): ChatCompletions {
  async function create(body: ChatCompletionRequest, given?: CompletionOptions) {
    const { signal, ...options } = given ?? {};
    checkCallbacks(signal, {});
    const input = completionInput(body, options);
    const call = async (listening: Listening<Event>) => {
      const ending = await connection.call("complete", input, listening);
      noteReply(ending);
      return ending.response;
    };
    let isStarted = false;
    async function* events() {
      try {
        return yield* follow(connection, signal, call, (event) => event);
      } catch (error) {
        // As in OpenAI's client, an abort ends a stream with no error.
        if (!(isStarted && error instanceof BlueshiftError && error.code === "aborted")) throw error;
        return null;
      }
    }

    const stream = events();
    const first = await stream.next();
    isStarted = true;
    if (!first.done) return stream;
    if (signal?.aborted) throw aborted("the call", signal.reason);
    return first.value;
  }
  return { create } as ChatCompletions;
}
