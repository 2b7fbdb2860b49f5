// The grammar module, which is fetched when the engine first asks for it. It has an instance of its own, so that a
// grammar which overflows the stack or the memory fails only its own reply.

import bindings from "bindings:grammar";
import { messageOf, withCode } from "../errors.js";
import type { Aborted, Guide, GuideMaker, Vocabulary } from "./bindings.js";
import { compile, restoreTables } from "./module.js";

export class Grammars {
  #loading?: Promise<WebAssembly.Module>;
  #module?: WebAssembly.Module;
  #wasMissed = false;

  constructor(private readonly url: string) {}

  /** Called by the engine. */
  readonly maker = (...vocabulary: Vocabulary): GuideMaker => {
    if (this.#module) return new SafeMaker(this.#module, vocabulary);
    this.#wasMissed = true;
    throw new Error("the grammar module is not loaded");
  };

  /** Starts a reply, and if that misses the module, fetches it and starts again. An abort meanwhile gives nothing. */
  async provide<T extends { free(): void }>(aborted: Aborted, start: () => T): Promise<T | undefined> {
    this.#wasMissed = false;
    try {
      const reply = start();
      if (!this.#wasMissed) return reply;
      // The engine would do without guides for calls that are up to the model.
      reply.free();
    } catch (error) {
      if (!this.#wasMissed) throw error;
    }
    this.#loading ??= compile(this.url).catch((error: unknown) => {
      this.#loading = undefined;
      throw withCode(error, "network");
    });
    const module = await Promise.race([this.#loading, aborted]);
    if (!module) return undefined;
    this.#module = module;
    return start();
  }
}

/** A trap spoils an instance. The next call makes another, in which each guide then catches up. */
class SafeMaker implements GuideMaker {
  #maker?: GuideMaker;
  #panic?: string;

  constructor(
    private readonly module: WebAssembly.Module,
    private readonly vocabulary: Vocabulary,
  ) {
    // A vocabulary that is too large is refused at once.
    this.#guard(() => {});
  }

  guide(...request: Parameters<GuideMaker["guide"]>): Guide {
    const ids: number[] = [];
    let [home, guide] = this.#guard((maker) => [maker, maker.guide(...request)] as const);
    const use = <T>(work: () => T): T =>
      this.#guard((maker) => {
        if (maker !== home) {
          [home, guide] = [maker, maker.guide(...request)];
          for (const id of ids) guide.push(id);
        }
        return work();
      });
    return {
      mask: () => use(() => guide.mask()),
      push(id) {
        const isDone = use(() => guide.push(id));
        ids.push(id);
        return isDone;
      },
      free: () => void (home === this.#maker && this.#guard(() => guide.free())),
    };
  }

  #guard<T>(work: (maker: GuideMaker) => T): T {
    try {
      return work((this.#maker ??= this.#start()));
    } catch (error) {
      // The module's own refusals are strings.
      if (typeof error === "string") throw new Error(error, { cause: error });
      const reason = this.#panic ?? `it is too large or too deep (${messageOf(error)}); make it smaller`;
      this.#maker = this.#panic = undefined;
      throw new Error(reason, { cause: error });
    }
  }

  #start(): GuideMaker {
    const instance = bindings({ reportPanic: (message) => (this.#panic = message) });
    restoreTables(this.module, instance.initSync({ module: this.module }).memory);
    instance.reportPanics();
    return new instance.GuideMaker(...this.vocabulary);
  }
}
