// The public types of `model.chat.completions`, which has the shapes of OpenAI's API.

import type { Message } from "./prompts.js";
import type { GenerateOptions } from "./replies.js";

export interface ChatCompletions {
  /** Whatever can be refused is refused before the stream is given. Leaving its loop, or an abort, ends it. */
  create(
    request: ChatCompletionRequest & { stream: true },
    options?: CompletionOptions,
  ): Promise<AsyncIterable<ChatCompletionChunk>>;
  create(
    request: ChatCompletionRequest & { stream?: false | null },
    options?: CompletionOptions,
  ): Promise<ChatCompletion>;
  create(
    request: ChatCompletionRequest,
    options?: CompletionOptions,
  ): Promise<ChatCompletion | AsyncIterable<ChatCompletionChunk>>;
}

export interface CompletionOptions extends Pick<GenerateOptions, "adapter" | "draft"> {
  /** Rejects the call with `aborted`, or ends its stream with no error. */
  signal?: AbortSignal;
}

type Nullable<T> = { [Name in keyof T]?: T[Name] | null };

/** A field that would change the result and is not honoured is an error. */
export interface ChatCompletionRequest extends Nullable<ChatCompletionSettings> {
  messages: readonly Message[];
}

interface ChatCompletionSettings {
  /** It chooses nothing, and comes back in the response. */
  model: string;
  stream: boolean;
  stream_options: { include_usage?: boolean };
  max_tokens: number;
  max_completion_tokens: number;
  n: number;
  temperature: number;
  top_p: number;
  top_k: number;
  min_p: number;
  presence_penalty: number;
  frequency_penalty: number;
  repetition_penalty: number;
  logit_bias: Readonly<Record<string, number>>;
  seed: number;
  stop: string | readonly string[];
  ignore_eos: boolean;
  logprobs: boolean;
  top_logprobs: number;
  response_format:
    | { type: "text" | "json_object" }
    | { type: "grammar"; grammar: { syntax: "regex" | "lark"; definition: string } }
    | {
        type: "json_schema";
        json_schema: { name?: string; description?: string; schema?: object; strict?: boolean | null };
      };
  tools: readonly {
    type: "function";
    function: { name: string; description?: string; parameters?: object; strict?: boolean | null };
  }[];
  tool_choice:
    | "auto"
    | "none"
    | "required"
    | { type: "function"; function: { name: string } }
    | { type: "allowed_tools"; allowed_tools: { mode: "auto" | "required"; tools: readonly object[] } };
  parallel_tool_calls: boolean;
  /** `none` turns thinking off. */
  reasoning_effort: "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";
  chat_template_kwargs: Readonly<Record<string, unknown>>;
  control_tokens: boolean;
  user: string;
}

interface Envelope {
  id: string;
  /** In seconds since 1970. */
  created: number;
  model: string;
}

interface Choice {
  index: number;
  logprobs: { content: (TokenLogprob & { top_logprobs: TokenLogprob[] })[] } | null;
  /** The stop string that ended it. */
  stop_reason?: string;
}

interface TokenLogprob {
  token: string;
  logprob: number;
  bytes: number[];
}

type FinishReason = "stop" | "length" | "tool_calls";

export interface ChatCompletion extends Envelope {
  object: "chat.completion";
  choices: (Choice & { message: ChatCompletionMessage; finish_reason: FinishReason })[];
  usage: CompletionUsage;
}

/** It can go back into `messages` as it is. */
export interface ChatCompletionMessage {
  role: "assistant";
  content: string | null;
  refusal: null;
  reasoning_content?: string;
  tool_calls?: { id: string; type: "function"; function: { name: string; arguments: string } }[];
}

export interface ChatCompletionChunk extends Envelope {
  object: "chat.completion.chunk";
  /** There are none in the chunk of usage. */
  choices: (Choice & { delta: ChatCompletionDelta; finish_reason: FinishReason | null })[];
  usage?: CompletionUsage | null;
}

export interface ChatCompletionDelta {
  role?: "assistant";
  content?: string;
  reasoning_content?: string;
  /** A call's first piece has its id and its name. */
  tool_calls?: { index: number; id?: string; type?: "function"; function: { name?: string; arguments: string } }[];
}

export interface CompletionUsage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details: { cached_tokens: number };
  completion_tokens_details: { reasoning_tokens: number };
}
