// Serves the page's own files: from the network if it answers, else from a copy. It adds the headers that allow
// threads, which a plain file host does not send. Requests for anything else, such as models, are left alone.

/** Set by the build: the paths of the site, and a hash of their contents. */
declare const SITE: { files: string[]; version: string };

// TypeScript cannot have the types of a page and of a service worker in one project.
interface WorkerEvent {
  request: Request;
  waitUntil(work: Promise<unknown>): void;
  respondWith(response: Promise<Response>): void;
}
const worker = self as unknown as {
  registration: ServiceWorkerRegistration;
  clients: { claim(): Promise<void> };
  skipWaiting(): Promise<void>;
  addEventListener(type: "install" | "activate" | "fetch", listener: (event: WorkerEvent) => void): void;
};

const { scope } = worker.registration;
const files = SITE.files.map((file) => new URL(file, scope).href);
// Caches belong to the origin, which may have other copies of this page.
const cachePrefix = `blueshift-demo ${scope} `;
const cacheName = cachePrefix + SITE.version;

worker.addEventListener("install", (event) => event.waitUntil(keepFiles()));
worker.addEventListener("activate", (event) => event.waitUntil(takeOver()));
worker.addEventListener("fetch", (event) => {
  const { origin, pathname } = new URL(event.request.url);
  const file = origin + pathname.replace(/\/$/, "/index.html");
  if (event.request.method === "GET" && files.includes(file)) event.respondWith(respond(event.request, file));
});

async function keepFiles(): Promise<void> {
  const cache = await caches.open(cacheName);
  await cache.addAll(files.map((file) => new Request(file, { cache: "no-cache" })));
  await worker.skipWaiting();
}

async function takeOver(): Promise<void> {
  for (const name of await caches.keys()) {
    if (name.startsWith(cachePrefix) && name !== cacheName) await caches.delete(name);
  }
  await worker.clients.claim();
}

async function respond(request: Request, file: string): Promise<Response> {
  const fresh = await fetch(request).catch(() => Response.error());
  const failed = fresh.type === "error" || fresh.status >= 500;
  const response = (failed && (await caches.match(file, { cacheName, ignoreVary: true }))) || fresh;
  if (response.status !== 200) return response;

  const headers = new Headers(response.headers);
  headers.set("Cross-Origin-Opener-Policy", "same-origin");
  headers.set("Cross-Origin-Embedder-Policy", "require-corp");
  return new Response(response.body, { headers });
}

export {};
