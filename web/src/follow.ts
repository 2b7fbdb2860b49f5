// The events of a call to the engine, which does not wait for whoever reads them.

import type { Connection } from "./connection.js";

export interface Listening<Event> {
  signal: AbortSignal;
  onEvent: (event: Event) => void;
}

/**
 * Yields what `take` makes of each event, and returns what the call gives. After an abort the events that are left are
 * dropped. Leaving the loop aborts the call, and waits for its end.
 */
export async function* follow<Event, Item, Ending>(
  connection: Connection,
  signal: AbortSignal | undefined,
  call: (listening: Listening<Event>) => Promise<Ending>,
  take: (event: Event) => Item | undefined,
): AsyncGenerator<Item, Ending, void> {
  const stop = new AbortController();
  const abort = (): void => stop.abort();
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);

  const events: Event[] = [];
  let [running, wake] = [true, (): void => {}];
  const onEvent = (event: Event): void => {
    events.push(event);
    wake();
  };
  const ending = call({ signal: stop.signal, onEvent });
  const settle = (): void => {
    running = false;
    wake();
  };
  const settled = ending.then(settle, settle);

  try {
    while ((running || events.length > 0) && !stop.signal.aborted) {
      if (events.length === 0) await new Promise<void>((resolve) => (wake = resolve));
      for (const event of events.splice(0)) {
        if (stop.signal.aborted) break;
        connection.ended.throwIfAborted();
        const item = take(event);
        if (item !== undefined) yield item;
      }
    }
    return await ending;
  } finally {
    signal?.removeEventListener("abort", abort);
    abort();
    await settled;
  }
}
