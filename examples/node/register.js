import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { retry } from "./service.js";

/** Keeps the address listed as a ready supervisor until the signal aborts. */
export function register(app, address, signal) {
  const join = {
    app,
    role: "ROLE_SUPERVISOR",
    address,
    state: "MEMBER_STATE_READY",
    requestId: randomUUID(),
    attempt: 0,
    // Long enough to find a stream broken at the next heartbeat, and open another.
    reconnectGrace: { seconds: 5 },
  };
  return retry((client) => attend(client, join, signal), signal);
}

/** Runs one stream. It leaves the session's id in `join`, for the next stream to resume. */
async function attend(client, join, signal) {
  const stream = client.register();
  const answers = stream[Symbol.asyncIterator]();
  let intervalMs = 5000;

  async function exchange(request) {
    const silence = setTimeout(() => stream.cancel(), intervalMs);
    stream.write(request);
    return (await answers.next().finally(() => clearTimeout(silence))).value;
  }

  join.attempt++;
  const { sessionId, heartbeatInterval } = await exchange({ join });
  join.sessionId = sessionId;
  intervalMs = heartbeatInterval.seconds * 1000 + heartbeatInterval.nanos / 1e6;
  console.log("session:", sessionId);
  while (await sleep(intervalMs, true, { signal }).catch(() => false)) {
    await exchange({ heartbeat: {} });
  }
  await exchange({ goodbye: {} });
}
