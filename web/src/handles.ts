// Sequences and snapshots, on the caller's thread. Like a model, each is a plain object of closures.

import { unless } from "./abort.js";
import type { Connection } from "./connection.js";
import { aborted, BlueshiftError } from "./errors.js";
import { toJson } from "./json.js";
import { checkCallbacks, oneOf } from "./options.js";
import { promptInput } from "./pictures/gather.js";
import type { Reading } from "./protocol.js";
import { readSnapshot, saveSnapshot } from "./storage/snapshots.js";
import type { Model, Prompt, ReadOptions, Sequence, Snapshot, Stats } from "./types/index.js";

/** Where the language has no such symbol, compilers use this one for `using`. */
const DISPOSE: typeof Symbol.dispose = Symbol.dispose ?? Symbol.for("Symbol.dispose");

/** The key of a snapshot's method that gives its `Lease`. A framework's proxy would defeat a `WeakMap`. */
const LEASE = Symbol("lease");
type Leased = Snapshot & { [LEASE]: () => Lease };

/** Something in the engine, which is freed when this is collected. */
class Lease {
  static #forgotten?: FinalizationRegistry<{ connection: Connection; id: number }>;
  #freed?: Promise<void>;

  constructor(
    readonly connection: Connection,
    readonly what: string,
    private readonly number: number,
    public tokens: number[],
  ) {
    Lease.#forgotten ??= new FinalizationRegistry(({ connection, id }) => void release(connection, id));
    Lease.#forgotten.register(this, { connection, id: number }, this);
  }

  get id(): number {
    this.connection.ended.throwIfAborted();
    if (this.#freed) throw new BlueshiftError("invalid-input", `the ${this.what} was freed`);
    return this.number;
  }

  free(): Promise<void> {
    Lease.#forgotten?.unregister(this);
    return (this.#freed ??= release(this.connection, this.number));
  }
}

/** An engine that has ended holds nothing. */
const release = (connection: Connection, id: number): Promise<void> => connection.call("free", id).catch(() => {});

function leaseOf(snapshot: Snapshot, connection: Connection): Lease {
  const lease = (snapshot as Partial<Leased> | null)?.[LEASE]?.();
  if (lease?.connection === connection) return lease;
  const problem = lease
    ? "the snapshot is of another model; to carry one between two loads of a model, save and load it"
    : "this is not a snapshot; take one from a sequence, or open one with loadSnapshot or snapshotFromBytes";
  throw new BlueshiftError("invalid-input", problem);
}

export const snapshotId = (snapshot: Snapshot, connection: Connection): number => leaseOf(snapshot, connection).id;

export function handles(
  connection: Connection,
  family: string,
  noteMemory: (memory: Stats["memory"]) => void,
): Pick<Model, "createSequence" | "loadSnapshot" | "snapshotFromBytes"> {
  async function snapshotFromBytes(bytes: Uint8Array | ArrayBuffer): Promise<Snapshot> {
    if (!(bytes instanceof Uint8Array || bytes instanceof ArrayBuffer)) {
      throw new BlueshiftError("invalid-input", "a snapshot's bytes must be a Uint8Array or an ArrayBuffer");
    }
    const { id, tokens } = await connection.call(
      "fromBytes",
      bytes instanceof Uint8Array ? bytes : new Uint8Array(bytes),
    );
    return createSnapshot(new Lease(connection, "snapshot", id, [...tokens]), family);
  }

  return {
    async createSequence() {
      const id = await connection.call("createSequence", undefined);
      return createSequence(new Lease(connection, "sequence", id, []), family, noteMemory);
    },
    loadSnapshot: async (name) => snapshotFromBytes(await readSnapshot(name)),
    snapshotFromBytes,
  };
}

function createSnapshot(lease: Lease, family: string): Leased {
  const toBytes = async () => lease.connection.call("toBytes", lease.id);
  return {
    get tokens() {
      return [...lease.tokens];
    },
    toBytes,
    save: (name, options) => saveSnapshot(name, toBytes, { family, seqLen: lease.tokens.length }, options ?? {}),
    free: () => lease.free(),
    [DISPOSE]: () => void lease.free(),
    [LEASE]: () => lease,
  };
}

function createSequence(lease: Lease, family: string, noteMemory: (memory: Stats["memory"]) => void): Sequence {
  const { connection } = lease;
  let last: Promise<unknown> = Promise.resolve();
  /** Does some work once the earlier calls have ended. An abort does not wait for them. */
  function inTurn<T>(work: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    const earlier = last;
    const turn = signal ? unless(signal, () => earlier).catch(() => Promise.reject(aborted())) : earlier;
    const result = turn.then(work);
    last = Promise.allSettled([earlier, result]).then(() => {});
    return result;
  }

  async function read(gives: Reading, prompt: Prompt, options?: ReadOptions) {
    const { signal, ...settings } = options ?? {};
    checkCallbacks(signal, {});
    const input = promptInput(prompt, settings);
    return inTurn(async () => {
      const request = { id: lease.id, input, gives, known: lease.tokens.length };
      const { values, added, memory } = await connection.call("read", request, { signal });
      for (const id of added) lease.tokens.push(id);
      noteMemory(memory);
      return { values, seqLen: lease.tokens.length };
    }, signal);
  }

  const prefill: Sequence["prefill"] = async (prompt, options) => {
    return { seqLen: (await read("nothing", prompt, options)).seqLen };
  };
  const prefillWithLogits: Sequence["prefillWithLogits"] = async (prompt, options) => {
    const { values: logits, seqLen } = await read("logits", prompt, options);
    return { logits, seqLen };
  };
  const prefillWithEmbedding: Sequence["prefillWithEmbedding"] = async (prompt, options) => {
    const { pooling, ...others } = options ?? {};
    const { values: embedding, seqLen } = await read(oneOf("pooling", pooling, ["last", "mean"]), prompt, others);
    return { embedding, seqLen };
  };
  const free = () => inTurn(() => lease.free());

  return {
    get tokens() {
      return [...lease.tokens];
    },
    prefill,
    prefillWithLogits,
    prefillWithEmbedding,
    decodeStep: (id) => prefillWithLogits({ tokenIds: [id] }),
    advance: (id) => prefill({ tokenIds: [id] }),
    advanceWithEmbedding: (id) => prefillWithEmbedding({ tokenIds: [id] }),
    reset: () =>
      inTurn(async () => {
        await connection.call("reset", lease.id);
        lease.tokens = [];
      }),
    async setAdapter(adapter) {
      const json = toJson(adapter);
      return inTurn(() => connection.call("setAdapter", { id: lease.id, json }));
    },
    snapshot: () =>
      inTurn(async () => {
        const id = await connection.call("snapshot", lease.id);
        return createSnapshot(new Lease(connection, "snapshot", id, [...lease.tokens]), family);
      }),
    restore: (snapshot) =>
      inTurn(async () => {
        const from = leaseOf(snapshot, connection);
        await connection.call("restore", { id: lease.id, snapshot: from.id });
        lease.tokens = [...from.tokens];
      }),
    free,
    [DISPOSE]: () => void free(),
  };
}
