// A supervisor that registers, watches its peers and borrows a worker, until it is interrupted.
// docs/protocol.md explains each step.

import { randomUUID } from "node:crypto";

import { register } from "./register.js";
import { call, reason, retry } from "./service.js";

const app = process.env.WATCHBILL_APP ?? "demo";
const address = process.argv[2];
if (!address) {
  console.error("usage: node main.js HOST:PORT");
  process.exit(2);
}

const stopping = new AbortController();
const { signal } = stopping;
process.once("SIGINT", stop).once("SIGTERM", stop);

watch().catch(fail);
const tasks = [register(app, address, signal), borrowWorker(), showAnError()];
await Promise.all(tasks.map((task) => task.catch(fail)));
process.exit();

function watch() {
  return retry(async (client) => {
    for await (const { addresses, stale } of client.watchSupervisors({ app })) {
      if (!stale) console.log("supervisors:", addresses.join(" "));
    }
  }, signal);
}

async function borrowWorker() {
  // Every repeat carries the same id, and so gives the same worker.
  const requestId = randomUUID();
  const command = ["python3", "-m", "http.server", "{port}", "--bind", "{host}"];
  try {
    const request = { app, requestId, command, timeout: { seconds: 300 } };
    const { node } = await call("requestWorker", request, signal);
    const page = await fetch(`http://${node.address}`, { method: "HEAD", signal });
    console.log("worker:", node.id, "answered", page.status);
  } finally {
    // Hanging up releases nothing, so this must run even if no answer came.
    const { nodes } = await call("releaseWorker", { app, requestId });
    for (const node of nodes) console.log("released:", node.id);
  }
}

async function showAnError() {
  try {
    await call("getNode", { app, node: "no-such-node" }, signal);
  } catch (error) {
    if (reason(error) !== "NODE_NOT_FOUND") throw error;
    console.log("expected error:", reason(error));
  }
}

function fail(error) {
  if (signal.aborted) return;
  console.error(`failed: ${reason(error)}: ${error.message}`);
  process.exitCode = 1;
  stop();
}

function stop() {
  stopping.abort();
  setTimeout(() => {
    console.error("gave up waiting for the service");
    process.exit(1);
  }, 10_000);
}
