// Calls between two threads. Either side may call the other, cancel a call, and hear its events while it runs.

import { fromFailure, withCode, type BlueshiftError, type Failure } from "./errors.js";

/** What a handler is given besides its argument. */
export interface Call<Event = never> {
  signal: AbortSignal;
  emit: (event: Event) => void;
}

type Handler = (argument: never, call: Call<unknown>) => unknown;
type Handlers<Api> = Record<keyof Api, Handler>;
type EventOf<Method extends Handler> = Parameters<Method>[1] extends Call<infer Event> ? Event : never;

export type Packet =
  | { id: number; type: "call"; method: string; argument: unknown }
  | { id: number; type: "cancel" }
  | { id: number; type: "event" | "result"; value: unknown }
  | ({ id: number; type: "error" } & Failure);

type Post = (packet: Packet, transfer?: ArrayBuffer[]) => void;

interface Pending {
  resolve: (value: never) => void;
  reject: (error: unknown) => void;
  onEvent?: (event: never) => void;
}

export class Peer<Remote extends Handlers<Remote>> {
  readonly #post: Post;
  readonly #handlers: object;
  readonly #pending = new Map<number, Pending>();
  readonly #serving = new Map<number, AbortController>();
  #lastId = 0;

  constructor(post: Post, handlers: object) {
    this.#post = post;
    this.#handlers = handlers;
  }

  /** `signal` only tells the handler, which decides how the call ends. */
  call<Name extends keyof Remote & string>(
    method: Name,
    argument: Parameters<Remote[Name]>[0],
    { signal, onEvent }: { signal?: AbortSignal; onEvent?: (event: EventOf<Remote[Name]>) => void } = {},
  ): Promise<Awaited<ReturnType<Remote[Name]>>> {
    const id = ++this.#lastId;
    const cancel = (): void => this.#post({ id, type: "cancel" });
    return new Promise<never>((resolve, reject) => {
      this.#pending.set(id, { resolve, reject, onEvent });
      this.#post({ id, type: "call", method, argument });
      if (signal?.aborted) cancel();
      else signal?.addEventListener("abort", cancel);
    }).finally(() => {
      this.#pending.delete(id);
      signal?.removeEventListener("abort", cancel);
    });
  }

  receive(packet: Packet): void {
    const pending = this.#pending.get(packet.id);
    switch (packet.type) {
      case "call":
        return void this.#serve(packet.id, packet.method, packet.argument);
      case "cancel":
        return this.#serving.get(packet.id)?.abort();
      case "event":
        return pending?.onEvent?.(packet.value as never);
      case "result":
        return pending?.resolve(packet.value as never);
      case "error":
        return pending?.reject(fromFailure(packet));
    }
  }

  /** Ends every call that waits for the other side. */
  rejectPending(error: BlueshiftError): void {
    for (const { reject } of this.#pending.values()) reject(error);
    this.#pending.clear();
  }

  async #serve(id: number, method: string, argument: unknown): Promise<void> {
    const controller = new AbortController();
    this.#serving.set(id, controller);
    const call: Call<unknown> = {
      signal: controller.signal,
      emit: (value) => this.#post({ id, type: "event", value }),
    };
    try {
      const value = await (this.#handlers as Record<string, Handler>)[method]?.(argument as never, call);
      // A handler that gives bytes gives them away.
      this.#post({ id, type: "result", value }, value instanceof Uint8Array ? [value.buffer as ArrayBuffer] : []);
    } catch (thrown) {
      const { code, message, status, error } = withCode(thrown, "internal");
      this.#post({ id, type: "error", code, message, status, error });
    } finally {
      this.#serving.delete(id);
    }
  }
}
