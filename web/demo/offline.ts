// Starts the service worker, which keeps this page's files and gives it threads on a plain file host.

export function workOffline(): void {
  // Where there is none, as on plain HTTP or in some private windows, the page still works online.
  if ("serviceWorker" in navigator) navigator.serviceWorker.register("service-worker.js").catch(console.warn);
}

/** Isolation is decided when a page opens, so the visit that installs the service worker has one thread. */
export function reloadGivesThreads(): boolean {
  const [visit] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
  const installedSince = visit?.workerStart === 0 && Boolean(navigator.serviceWorker?.controller);
  return installedSince && !crossOriginIsolated && window === top && navigator.hardwareConcurrency > 1;
}
