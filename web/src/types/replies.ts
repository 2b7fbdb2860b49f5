// The options of a reply, and what it gives.

import type { BlueshiftError } from "../errors.js";
import type { Probe, ProbeReading, Profile, Trace } from "./inspecting.js";
import type { MemoryReport } from "./memory.js";
import type { PromptOptions } from "./prompts.js";
import type { Snapshot } from "./sequences.js";
import type { OnProgress } from "./sources.js";

/** The form of a reply's text: any JSON object, or what fits a schema, a regular expression or a Lark grammar. */
export type Constraint = "json" | { jsonSchema: object | boolean } | { regex: string } | { lark: string };

/** A loaded adapter by its name. The scale is 1 by default. */
export type AdapterChoice = string | { name: string; scale?: number };

/** A sampling value that is not given is the preset's, else the model's own, and else the default named here. */
export interface GenerateOptions extends PromptOptions {
  /** The most new tokens. By default only the context limits a reply. */
  maxTokens?: number;
  /** 1 by default; 0 is greedy. */
  temperature?: number;
  /** 50 by default; 0 is off. */
  topK?: number;
  /** 0.95 by default; 1 is off. */
  topP?: number;
  minP?: number;
  /** 1 by default, over the last `repetitionPenaltyWindow` tokens (100). */
  repetitionPenalty?: number;
  repetitionPenaltyWindow?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  /** By token id. `-Infinity` bans a token. */
  logitBias?: Readonly<Record<number, number>>;
  /** A whole number from 0 up. By default each reply gets a fresh one. */
  seed?: number;
  /** Texts that end the reply, and are left out of it. */
  stopSequences?: readonly string[];
  stopTokenIds?: readonly number[];
  /** Goes on past the model's own end tokens. */
  ignoreEos?: boolean;
  /** Reports each token's log-probability, and this many of the likeliest in its place. */
  logprobs?: number;
  /** The reply has this form, or is cut short by its length. */
  constraint?: Constraint;
  adapter?: AdapterChoice;
  /** Guesses tokens ahead, from the text so far or with the model of `loadDraft`. It changes only the speed. */
  draft?: "lookup" | "model";
  /** Reads values inside the model, for the result's `probes`. The whole prompt is then computed, and no draft used. */
  probes?: readonly Probe[];
  trace?: Trace;
  /** Times each kernel, for the result's `profile`. */
  profile?: boolean;
  /** The prompt follows this snapshot's tokens, and may be `{ tokenIds: [] }`. Its adapter applies unless one is named. */
  after?: Snapshot;
  /** Ends the reply early, with no error: its `finishReason` is `aborted`. */
  signal?: AbortSignal;
  onToken?: (tokenId: number, text: string) => void;
  /** The phases are `prefill` and `decode`. */
  onProgress?: OnProgress;
}

export interface Logprobs {
  logprob: number;
  top: { tokenId: number; logprob: number }[];
}

export interface Usage {
  promptTokens: number;
  /** How many of those an earlier call had computed. */
  cachedTokens: number;
  completionTokens: number;
  /** How many of those went into reasoning. */
  reasoningTokens: number;
  /** The guesses that `draft` made, and how many of them were right. */
  draftedTokens: number;
  acceptedTokens: number;
  totalTokens: number;
}

/** Times are in milliseconds. The first token comes from the prefill, and is left out of `tokensPerSecond`. */
export interface Performance {
  prefillTimeMs: number;
  decodeTimeMs: number;
  totalTimeMs: number;
  timeToFirstToken: number;
  tokensPerSecond: number;
  prefillTokensPerSecond: number;
}

export interface ToolCall {
  id: string;
  name: string;
  /** A JSON object, as text. It is whole if the reply's `finishReason` is `tool_calls`. */
  arguments: string;
}

/** More `arguments` for the call with this index. Its first piece has its `id` and `name`. */
export type ToolCallPiece = Partial<ToolCall> & { index: number; arguments: string };

export interface Result {
  /** The answer, with neither reasoning nor calls. */
  text: string;
  /** What a reasoning model thought first. */
  reasoning: string;
  toolCalls: ToolCall[];
  /** The new ids, with the one that ended the reply. */
  tokens: number[];
  /** One for each of them, with the option `logprobs`. */
  logprobs: Logprobs[];
  finishReason: "eos" | "stop" | "tool_calls" | "length" | "aborted";
  /** The one of `stopSequences` that ended it. */
  stop: string | null;
  usage: Usage;
  performance: Performance;
  seed: number;
  probes: ProbeReading[];
  profile: Profile | null;
  /** What went amiss and did not end the reply, such as a step that had to be done again. */
  warnings: string[];
}

export type StreamEvent =
  /**
   * `token` is more of the answer. It is empty for a special token, within reasoning and calls, and while a character
   * is incomplete or a stop sequence may have begun.
   */
  | {
      type: "token";
      token: string;
      tokenId: number;
      reasoning?: string;
      toolCalls?: ToolCallPiece[];
      logprobs?: Logprobs;
    }
  | { type: "done"; result: Result }
  | { type: "error"; error: BlueshiftError };

/** The last reply, all zero before the first. `cacheBytes` is what the state of a text of its length takes. */
export interface Stats extends Performance {
  prefillTokens: number;
  cachedTokens: number;
  decodeTokens: number;
  draftedTokens: number;
  acceptedTokens: number;
  memory: MemoryReport & { weightBytes: number; cacheBytes: number; wasmBytes: number };
}
