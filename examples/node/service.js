import { readFileSync, readdirSync } from "node:fs";
import { isIP } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { checkServerIdentity } from "node:tls";
import { fileURLToPath } from "node:url";

import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const { WATCHBILL_SERVER = "127.0.0.1:7400", WATCHBILL_TOKEN = "", WATCHBILL_CA } = process.env;

const protos = fileURLToPath(new URL("../../protos", import.meta.url));
const files = readdirSync(`${protos}/watchbill/v1`).map((name) => `watchbill/v1/${name}`);
const definition = loadSync(files, { includeDirs: [protos], longs: Number, defaults: true });
const { ClusterService } = grpc.loadPackageDefinition(definition).watchbill.v1;

const headers = new grpc.Metadata();
headers.set("authorization", `Bearer ${WATCHBILL_TOKEN.trim()}`);
const ca = WATCHBILL_CA ? readFileSync(WATCHBILL_CA) : null;
const replicas = WATCHBILL_SERVER.split(",").map((address) => dial(address.trim()));
let current = 0;

function dial(address) {
  const host = address.replace(/:\d+$/, "").replace(/[[\]]/g, "");
  const credentials = grpc.credentials.combineChannelCredentials(
    grpc.credentials.createSsl(ca, null, null, {
      checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
    }),
    grpc.credentials.createFromMetadataGenerator((_, done) => done(null, headers)),
  );
  return new ClusterService(address, credentials, {
    // Newer Node.js refuses to send an IP address as a TLS name. The check above uses the real one.
    "grpc.ssl_target_name_override": isIP(host) ? "watchbill" : host,
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 5_000,
    // By default, a channel waits up to two minutes before it tries again.
    "grpc.max_reconnect_backoff_ms": 1_000,
  });
}

/** Makes a call on one replica after another, until it succeeds or fails for good. */
export async function retry(attempt, signal) {
  while (true) {
    const index = current;
    try {
      return await attempt(replicas[index]);
    } catch (error) {
      if (signal?.aborted || !isPassing(error)) throw error;
      console.error("retrying:", error.message);
      if (current === index) current = (index + 1) % replicas.length;
      await sleep(500, null, { signal });
    }
  }
}

/** A unary call, with retries. */
export function call(method, request, signal) {
  const attempt = (client) =>
    new Promise((resolve, reject) => {
      const cancel = () => pending.cancel();
      const pending = client[method](request, (error, answer) => {
        signal?.removeEventListener("abort", cancel);
        error ? reject(error) : resolve(answer);
      });
      signal?.addEventListener("abort", cancel);
    });
  return retry(attempt, signal);
}

/** Empty for an error that did not come from the service. */
export function reason(error) {
  return error.metadata?.get("watchbill-reason")[0] ?? "";
}

function isPassing(error) {
  const { UNAVAILABLE, CANCELLED, DEADLINE_EXCEEDED, INTERNAL, UNKNOWN } = grpc.status;
  if (reason(error) === "") {
    return [UNAVAILABLE, CANCELLED, DEADLINE_EXCEEDED, INTERNAL, UNKNOWN].includes(error.code);
  }
  return error.code === UNAVAILABLE || ["SESSION_EXPIRED", "RATE_LIMITED"].includes(reason(error));
}
