// One instance of the wasm module, and the threads that it is lent.

import main from "bindings:main";
import threads from "bindings:threads";
import { unless } from "../abort.js";
import { BlueshiftError, crash, fromFailure, messageOf, type Failure } from "../errors.js";
import { nextTask, onStrayTrap, spawn } from "../platform.js";
import type { Assets, Variant } from "../protocol.js";
import type { Bindings } from "./bindings.js";
import { Grammars } from "./grammars.js";
import { compile, restoreTables } from "./module.js";

/** What a worker needs to join an instance. */
export interface Loan {
  type: "loan";
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
}

export class Instance {
  private constructor(
    readonly bindings: Bindings,
    readonly memory: WebAssembly.Memory,
    readonly grammars: Grammars,
    private readonly module: WebAssembly.Module,
    private readonly life: AbortController,
  ) {}

  static async start(variant: Variant, assets: Assets): Promise<Instance> {
    const life = new AbortController();
    const reportPanic = (message: string): void => life.abort(crash(message));
    // Rust's futures run in microtasks, where a trap would reach no caller.
    const guarded = (task: () => void): void =>
      queueMicrotask(() => {
        try {
          if (!life.signal.aborted) task();
        } catch (error) {
          life.abort(translate(error));
        }
      });
    // With threads they also run in promise callbacks. That variant has a worker to itself, so a stray trap is its own.
    if (variant === "threads") onStrayTrap((trap) => life.abort(translate(trap)));
    // A step that has paused stays so once the instance has ended.
    const resume = (): Promise<void> => new Promise((go) => void nextTask().then(() => life.signal.aborted || go()));
    const grammars = new Grammars(assets.grammar);
    const scope = { reportPanic, queueMicrotask: guarded, nextTask: resume, guideMaker: grammars.maker };
    const bindings = { main, threads }[variant](scope);
    try {
      const module = await compile(assets[variant]);
      const { memory } = await bindings({ module_or_path: module });
      restoreTables(module, memory);
      bindings.reportPanics();
      return new Instance(bindings, memory, grammars, module, life);
    } catch (error) {
      if (error instanceof BlueshiftError) throw error;
      if (error instanceof RangeError) throw outOfMemory();
      const needs = "it needs WebAssembly with SIMD, and 'wasm-unsafe-eval' in a Content Security Policy";
      throw new BlueshiftError("internal", `the engine could not start (${messageOf(error)}); ${needs}`);
    }
  }

  /** Aborted when the instance is of no further use, with the reason. */
  get ended(): AbortSignal {
    return this.life.signal;
  }

  end(reason: BlueshiftError): void {
    this.life.abort(reason);
  }

  /** Calls into the module. Whatever happens to it meanwhile, this settles, and with one of our errors. */
  async run<T>(work: () => T | Promise<T>): Promise<T> {
    try {
      return await unless(this.ended, work);
    } catch (error) {
      if (error instanceof WebAssembly.RuntimeError) this.end(translate(error));
      throw this.ended.aborted ? this.ended.reason : translate(error);
    }
  }

  /** Starts workers for the CPU's kernels. They end with the instance. */
  async lend(count: number, url: string): Promise<void> {
    const start = (resolve: () => void): void => {
      const thread = spawn(url, (error) => this.end(error));
      this.ended.addEventListener("abort", () => thread.terminate());
      thread.listen(resolve);
      thread.post({ type: "loan", module: this.module, memory: this.memory } satisfies Loan);
    };
    const started = this.run(() => Promise.all(Array.from({ length: count }, () => new Promise<void>(start))));
    await started.catch((error: BlueshiftError) => {
      this.end(error);
      throw error;
    });
  }
}

/** The other end of `lend`. */
export async function join({ module, memory }: Loan, ready: () => void): Promise<void> {
  const bindings = threads({ reportPanic: console.error, queueMicrotask, nextTask });
  await bindings({ module_or_path: module, memory });
  ready();
  try {
    bindings.lendThread();
  } finally {
    bindings.abandonThread();
  }
}

function outOfMemory(): BlueshiftError {
  const remedy = "load the model again and give it less text, or load a smaller or quantised one";
  return new BlueshiftError("out-of-memory", `the engine ran out of memory; ${remedy}`);
}

function translate(error: unknown): BlueshiftError {
  if (error instanceof BlueshiftError) return error;
  // Rust reports every panic first. It traps in silence only when an allocation fails.
  if (error instanceof WebAssembly.RuntimeError && error.message.includes("unreachable")) {
    return outOfMemory();
  }
  if (error instanceof Error) return crash(error.message);
  return fromFailure(error as Failure);
}
