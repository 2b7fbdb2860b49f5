// The caller's end of one engine, which runs in a worker of its own or on this thread.

import { unless } from "./abort.js";
import { BlueshiftError, messageOf } from "./errors.js";
import { Peer, type Packet } from "./peer.js";
import { spawn, type Thread } from "./platform.js";
import type { CallerApi, EngineApi } from "./protocol.js";

/** How long an engine may take to close in good order. One that is deep in a step is not waited for. */
const CLOSING_MS = 500;

export class Connection {
  readonly #thread: Thread;
  readonly #peer: Peer<EngineApi>;
  readonly #ended = new AbortController();
  #calls = 0;
  #closed?: Promise<void>;

  /** `gpu` cannot be sent to a worker, so an engine that is given one runs here. */
  static async open(url: string, caller: CallerApi, worker: boolean, gpu?: GPU): Promise<Connection> {
    try {
      if (worker && !gpu) return new Connection((onCrash) => spawn(url, onCrash), caller);
      const engine = (await import(/* @vite-ignore */ /* webpackIgnore: true */ url)) as EngineModule;
      return new Connection(() => here(engine, gpu), caller);
    } catch (error) {
      throw new BlueshiftError("internal", `the engine could not start: ${messageOf(error)}`, { cause: error });
    }
  }

  private constructor(start: (onCrash: (error: BlueshiftError) => void) => Thread, caller: CallerApi) {
    this.#thread = start((error) => void this.close(error));
    this.#peer = new Peer((packet, transfer) => this.#thread.post(packet, transfer), caller);
    this.#thread.listen((packet: Packet) => this.#peer.receive(packet));
  }

  /** Aborted once the connection has ended, with the error that calls then get. */
  get ended(): AbortSignal {
    return this.#ended.signal;
  }

  readonly call: Peer<EngineApi>["call"] = (method, argument, options) => {
    if (this.ended.aborted) return Promise.reject(this.ended.reason as Error);
    this.#thread.setBusy(++this.#calls > 0);
    return this.#peer.call(method, argument, options).finally(() => this.#thread.setBusy(--this.#calls > 0));
  };

  /** Calls that are pending fail at once with `reason`, as all later ones do. */
  close(reason: BlueshiftError): Promise<void> {
    return (this.#closed ??= this.#close(reason));
  }

  async #close(reason: BlueshiftError): Promise<void> {
    this.#ended.abort(reason);
    this.#peer.rejectPending(reason);
    const patience = new AbortController();
    const timer = setTimeout(() => patience.abort(), CLOSING_MS);
    await unless(patience.signal, () => this.#peer.call("close", undefined)).catch(() => {});
    clearTimeout(timer);
    this.#thread.terminate();
  }
}

type EngineModule = typeof import("./engine/worker.js");

function here({ serve }: EngineModule, gpu?: GPU): Thread {
  let toCaller: ((packet: never) => void) | undefined;
  let toEngine: ((packet: never) => void) | undefined;
  // Delivery waits for a microtask, so that no callback of the caller's runs in the middle of the wasm module's code.
  const post = (packet: unknown): void => queueMicrotask(() => toCaller?.(packet as never));
  serve({ post, listen: (receive) => (toEngine = receive) }, gpu);
  return {
    post: (packet) => queueMicrotask(() => toEngine?.(packet as never)),
    listen: (receive) => (toCaller = receive),
    setBusy: () => {},
    terminate: () => (toCaller = toEngine = undefined),
  };
}
