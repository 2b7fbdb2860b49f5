/** Why something failed. More codes may be added. */
export type ErrorCode =
  /** The `signal` of a call was aborted. A reply ends with no error instead. */
  | "aborted"
  /** An argument or an option is not valid. */
  | "invalid-input"
  /** The prompt is longer than the context. */
  | "context-length"
  /** The model, adapter or snapshot, or a file that it needs, does not exist. */
  | "not-found"
  /** The model is gated or private. */
  | "unauthorized"
  /** The server cannot be reached, refuses this origin, or keeps failing. */
  | "network"
  /** A file that the caller gave cannot be read. */
  | "io"
  /** The storage that was asked for is absent or has failed. */
  | "storage"
  /** The files of a model or an adapter are damaged, or do not belong together. */
  | "invalid-model"
  /** The model or the call needs something that is not implemented. */
  | "unsupported"
  /** The model or its cache does not fit. */
  | "out-of-memory"
  /** The GPU was asked for, and there is none. */
  | "no-gpu"
  /** The GPU was lost or has failed. Load the model again. */
  | "device-lost"
  /** The model gave no finite logit to choose from. */
  | "numerics"
  /** The model was unloaded before the call ended. */
  | "unloaded"
  /** The engine could not start, or has crashed. Load the model again. */
  | "internal";

/** The `error` in the body of an OpenAI-style response. */
export interface ApiError {
  message: string;
  type: string;
  /** The field that is at fault, such as `messages[0].role`. */
  param: string | null;
  /** Such as `context_length_exceeded`. */
  code: string;
}

/** What every call of this package rejects with. The message has the cause and, where there is one, the remedy. */
export class BlueshiftError extends Error {
  override readonly name: string;
  readonly code: ErrorCode;
  /** Of `chat.completions.create`: what a server would have answered. */
  declare readonly status?: number;
  declare readonly error?: ApiError;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = code === "aborted" ? "AbortError" : "BlueshiftError";
    this.code = code;
  }
}

/** An error as it crosses between threads, or leaves the wasm module. */
export type Failure = Pick<BlueshiftError, "code" | "message" | "status" | "error">;

export function fromFailure({ code, message, status, error }: Failure): BlueshiftError {
  return Object.assign(new BlueshiftError(code, message), error && { status, error });
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function aborted(what = "the call", cause?: unknown): BlueshiftError {
  return new BlueshiftError("aborted", `${what} was aborted`, { cause });
}

export function crash(cause: string): BlueshiftError {
  return new BlueshiftError("internal", `the engine crashed (${cause}); load the model again`);
}

/** Gives a foreign error a code. One of ours keeps its own. */
export function withCode(error: unknown, code: ErrorCode): BlueshiftError {
  return error instanceof BlueshiftError ? error : new BlueshiftError(code, messageOf(error), { cause: error });
}
