// The sequences and snapshots that the caller holds, by their numbers.

import { heeding } from "../abort.js";
import { BlueshiftError } from "../errors.js";
import type { HandleApi } from "../protocol.js";
import type { Sequence, Snapshot } from "./bindings.js";
import { withPixels } from "./pictures.js";
import { memory, type Use } from "./use.js";

/** The caller names only those that it has not freed. */
export class Handles {
  readonly #held = new Map<number, Sequence | Snapshot>();
  #lastId = 0;

  add(handle: Sequence | Snapshot): number {
    this.#held.set(++this.#lastId, handle);
    return this.#lastId;
  }

  sequence(id: number): Sequence {
    return this.#held.get(id) as Sequence;
  }

  /** A reply that is slow to start may come for one that has been freed since. */
  snapshot(id: number): Snapshot {
    if (!this.#held.has(id)) throw new BlueshiftError("invalid-input", "the snapshot was freed");
    return this.#held.get(id) as Snapshot;
  }

  free(id: number): void {
    this.#held.get(id)?.free();
    this.#held.delete(id);
  }

  /** For when the instance has ended. */
  forget(): void {
    this.#held.clear();
  }
}

export function handleApi(use: Use, handles: Handles): HandleApi {
  return {
    createSequence: () => use((model) => handles.add(model.sequence())),
    read: ({ id, input, gives, known }, { signal }) =>
      use(async (_, ready) => {
        const sequence = handles.sequence(id);
        const values = await withPixels(input, ready, (input) =>
          heeding(signal, (aborted) => sequence.read(input, gives, aborted)),
        );
        return { values, added: sequence.tokens(known), memory: memory(ready) };
      }),
    reset: (id) => use(() => handles.sequence(id).reset()),
    setAdapter: ({ id, json }) => use(() => handles.sequence(id).setAdapter(json)),
    snapshot: (id) => use(() => handles.add(handles.sequence(id).snapshot())),
    restore: ({ id, snapshot }) => use(() => handles.sequence(id).restore(handles.snapshot(snapshot))),
    toBytes: (id) => use(() => handles.snapshot(id).toBytes()),
    fromBytes: (bytes) =>
      use(async (model) => {
        const snapshot = await model.snapshotFromBytes(bytes);
        return { id: handles.add(snapshot), tokens: snapshot.tokens() };
      }),
    free: (id) => use(() => handles.free(id)),
  };
}
