// The script of every worker: the engine's own, and those that are lent to it. Imported elsewhere, it does nothing.

import { Peer, type Packet } from "../peer.js";
import { parent, type Channel } from "../platform.js";
import type { CallerApi } from "../protocol.js";
import { join, type Loan } from "./instance.js";
import { createSession } from "./session.js";

const spawner = parent();
if (spawner) serve(spawner);

export function serve(channel: Channel, gpu?: GPU): void {
  const session = createSession({ gpu, inWorker: channel === spawner, read: (range) => peer.call("read", range) });
  const peer: Peer<CallerApi> = new Peer((packet, transfer) => channel.post(packet, transfer), session);
  channel.listen((message: Packet | Loan) => {
    if (message.type !== "loan") return peer.receive(message);
    // Only an error that is thrown, not a rejection, reaches the thread that spawned this one.
    join(message, () => channel.post("ready")).catch((error: unknown) =>
      setTimeout(() => {
        throw error;
      }),
    );
  });
}
