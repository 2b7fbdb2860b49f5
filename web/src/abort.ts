/** Node warns of a leak beyond ten listeners on a signal, so all that wait for one share a listener. */
const waiting = new WeakMap<AbortSignal, Set<() => void>>();

function waitersOf(signal: AbortSignal): Set<() => void> {
  if (!waiting.has(signal)) {
    const waiters = new Set<() => void>();
    waiting.set(signal, waiters);
    signal.addEventListener("abort", () => waiters.forEach((abort) => abort()));
  }
  return waiting.get(signal)!;
}

/** Does some work, but rejects with the signal's reason as soon as there is one. */
export function unless<T>(signal: AbortSignal, work: () => T | Promise<T>): Promise<T> {
  let abort = (): void => {};
  return new Promise<T>((resolve, reject) => {
    signal.throwIfAborted();
    abort = () => reject(signal.reason as Error);
    waitersOf(signal).add(abort);
    // Resolving with the promise itself would shut the signal out.
    Promise.resolve(work()).then(resolve, reject);
  }).finally(() => waitersOf(signal).delete(abort));
}

/** Does some work that is given a promise, which resolves on an abort and else when the work has ended. */
export async function heeding<T>(signal: AbortSignal, work: (aborted: Promise<void>) => Promise<T>): Promise<T> {
  let settle = (): void => {};
  const aborted = new Promise<void>((resolve) => (settle = resolve));
  if (signal.aborted) settle();
  signal.addEventListener("abort", settle);
  try {
    return await work(aborted);
  } finally {
    signal.removeEventListener("abort", settle);
    settle();
  }
}
