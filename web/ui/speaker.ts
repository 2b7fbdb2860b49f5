// Who answers in the chat: a model in this tab, or one on the server. All else is the same in both pages.

import type { Remedy } from "./notices.js";

export interface Turn {
  role: string;
  content: string | { type: string; text?: string; image_url?: { url: string } }[];
}

/** By the package's names. What is absent is left to the model. */
export interface Options {
  temperature?: number;
  topP?: number;
  topK?: number;
  minP?: number;
  repetitionPenalty?: number;
  maxTokens?: number;
  seed?: number;
  think?: false;
}

export interface Piece {
  text: string;
  reasoning?: string;
}

/** What is known of a reply once it has ended. */
export interface Ending {
  /** What ended it, if the model did not. */
  cut?: "stopped" | "tokens" | "context";
  tokens?: number;
  /** With the prompt's. */
  totalTokens?: number;
  tokensPerSecond?: number;
  /** In milliseconds. */
  timeToFirstToken?: number;
}

export interface Speaker {
  /** Whether it is known to take no pictures. */
  isBlind?: boolean;
  reply(messages: Turn[], options: Options, signal: AbortSignal, show: (piece: Piece) => void): Promise<Ending>;
  remedyFor(error: unknown): Remedy | undefined;
  /** Is told how many tokens the conversation has. */
  showContext?(tokens: number): void;
}
