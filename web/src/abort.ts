/** Does some work, but rejects with the signal's reason as soon as there is one. */
export function unless<T>(signal: AbortSignal, work: () => T | Promise<T>): Promise<T> {
  let abort = (): void => {};
  return new Promise<T>((resolve, reject) => {
    signal.throwIfAborted();
    abort = () => reject(signal.reason as Error);
    signal.addEventListener("abort", abort);
    // Resolving with the promise itself would shut the signal out.
    Promise.resolve(work()).then(resolve, reject);
  }).finally(() => signal.removeEventListener("abort", abort));
}
