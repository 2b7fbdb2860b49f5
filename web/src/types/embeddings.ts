// Embeddings and reranking.

/** How the hidden states of a text's tokens become one vector. */
export type EmbeddingMode = "mean" | "last" | "cls" | "max" | "weighted_mean";

export interface RerankOptions {
  /** Shortens what is longer than the context, which is otherwise an error. */
  truncate?: boolean;
  /** Rejects the call with `aborted`. */
  signal?: AbortSignal;
}

/** What is not given is as the model's files say. */
export interface EmbedOptions extends RerankOptions {
  embeddingMode?: EmbeddingMode;
  /** Another name for `embeddingMode`, which sequences and the command line use. */
  pooling?: EmbeddingMode;
  /** Puts one of `info.prompts` before each text, such as `query` or `document`. */
  promptName?: string;
  /** Puts this before each text instead. An empty one turns the model's default prompt off. */
  prompt?: string;
  /** Keeps the first so many values, before any normalising. */
  dimensions?: number;
  /** Whether each vector is scaled to length 1. */
  normalize?: boolean;
}

export interface Embedding {
  embedding: Float32Array;
  /** What the model has read: the text with its prompt and its special tokens. `seqLen` counts them. */
  tokens: number[];
  seqLen: number;
  embeddingMode: EmbeddingMode;
}

export interface Relevance {
  /** The text's place in the list that was given. */
  index: number;
  /** Higher is better. Whether it is a logit or lies between 0 and 1 is up to the model's files. */
  score: number;
  /** The tokens of query and text together. */
  seqLen: number;
}
