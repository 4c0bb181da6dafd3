// The views of queues and hosts, of events, and of the service itself.

import { badge, facts, h, table } from "./dom.js";
import { feed } from "./feeds.js";
import { idLink, notice, pager, prose } from "./parts.js";
import { link } from "./place.js";
import { age, duration, memory, moment, number, word } from "./format.js";

// Each poll queries a scheduler, which other people share.
const HOSTS_EVERY = 30;
// A pool has none.
const POOL_HOSTS_EVERY = 3;

/** A feed's last answer, under what is wrong with it now. */
function showing({ data, error }, view) {
  return h("div.records", h("div", error && notice(`${data ? "This is stale. " : ""}${error.message}`)), data && view(data));
}

export function queuesView(here) {
  return showing(feed("clusters", {}, 3), ({ clusters = [] }) => {
    const chosen = here.cluster ?? clusters[0]?.name;
    const isPool = clusters.some(({ name, driver }) => name === chosen && driver === "pool");
    const headings = ["Queue", "Driver", "Nodes", "CPUs", "Memory", "GPUs", "Pending", "Warm slots", "Most for a node"];
    const rows = clusters.flatMap(({ queues = [], driver }) => queues.map((one) => queueRow(one, driver)));
    const chip = ({ name }) =>
      h("a.chip", { href: link({ cluster: name, skip: "" }), "aria-current": name === chosen && "true" }, name);
    return [
      clusters.flatMap((cluster) => cluster.warnings ?? []).map(notice),
      h("section", h("h2", "Queues"), table(headings, rows, "No queues.")),
      chosen && h("section", h("h2", "Hosts"), h("div.filters", h("div", clusters.map(chip))), hosts(chosen, isPool, here)),
    ];
  });
}

function queueRow(queue, driver) {
  const most = [
    queue.max_cpu != null && `${number(queue.max_cpu)} CPU`,
    queue.max_memory_bytes != null && memory(queue.max_memory_bytes),
    queue.max_gpus != null && `${queue.max_gpus} GPU`,
    queue.max_walltime && duration(parseFloat(queue.max_walltime)),
  ];
  return h(
    "tr",
    { key: queue.name },
    h("td", h("a", { href: link({ queue: queue.name }, {}) }, queue.name), queue.is_default && h("small", " default")),
    h("td", driver),
    use(queue.used_nodes, queue.total_nodes),
    use(queue.used_cpu, queue.total_cpu),
    use(queue.used_memory_bytes, queue.total_memory_bytes, memory),
    use(queue.used_gpus, queue.total_gpus),
    h("td", number(queue.pending_nodes)),
    h("td", queue.warm && `${number(queue.warm_slots)} of ${number(queue.warm)}`),
    h("td", most.filter(Boolean).join(", ") || "no limit"),
  );
}

function use(used = 0, total = null, format = number) {
  if (total === null) return h("td", format(used));
  const share = Math.round(100 * Math.min(1, used / total || 0));
  const filled = h("i", { "data-state": Number(used) >= Number(total) ? "waiting" : "starting", share });
  return h("td", `${format(used)} of ${format(total)}`, h("span.bar", share > 0 && filled, h("b", { share: 100 - share })));
}

function hosts(cluster, isPool, { skip }) {
  // Not a bar of use: a scheduler that does not say what is free gives 0.
  const room = (total, free = 0, format = number) => h("td", total ? `${format(free)} of ${format(total)}` : "");
  const row = (host) =>
    h(
      "tr",
      { key: host.name },
      h("td.mono", isPool ? h("a", { href: link({ host: host.name }, {}) }, host.name) : host.name),
      h("td", badge(host.available ? "available" : "unavailable"), h("small", " ", host.scheduler_state)),
      room(host.total_cpu, host.free_cpu),
      room(host.total_memory_bytes, host.free_memory_bytes, memory),
      room(host.total_gpus, host.free_gpus),
      h("td.prose", host.queues?.join(", ")),
    );
  const headings = ["Host", "State", "CPUs free", "Memory free", "GPUs free", "Queues"];
  const every = isPool ? POOL_HOSTS_EVERY : HOSTS_EVERY;
  const none = isPool ? `No host has joined. On each, run: watchbill join ${cluster}` : "No hosts.";
  return showing(feed("hosts", { cluster, skip }, every), (page) => [
    table(headings, page.shown.map(row), none),
    pager(page, "host"),
  ]);
}

export function eventsView({ app }) {
  const row = (event) =>
    h(
      "tr",
      { key: event.cursor },
      h("td", moment(event.time)),
      h("td", h("code", { "data-state": word(event.kind) }, event.kind)),
      h("td", event.app),
      h("td.mono", idLink(event.node_id ?? event.node_set)),
      h(
        "td.prose",
        prose(event.message),
        event.line && h("code", event.line),
        Object.entries(event.data ?? {}).sort().map((pair) => h("code", pair.join("="))),
      ),
    );
  const headings = ["Time", "Kind", "App", "About", "Message"];
  return showing(feed("events", { app }, 2), (events) =>
    h("section", h("h2", "Latest events"), table(headings, events.map(row), "No events.")),
  );
}

export function serviceView() {
  return showing(feed("status", {}, 5), (status) => {
    const { store, replicas = [], clusters = [], warnings = [] } = status;
    const replicaRow = ({ id, address, host, pid, started_at, version }) =>
      h(
        "tr",
        h("td.mono", id, id === status.replica && h("small", " this one")),
        [address, host, pid, age(started_at), version].map((value) => h("td", value)),
      );
    const clusterRow = ({ name, driver, replica, job_count }) =>
      h("tr", h("td", name), h("td", driver), h("td.mono", replica ?? badge("nobody")), h("td", number(job_count)));
    const etcd = facts({
      State: badge(store.healthy ? "healthy" : "out of touch"),
      Version: store.version && `${store.version}${store.embedded ? ", embedded" : ""}`,
      Size: store.size_bytes && memory(store.size_bytes),
      Revision: number(store.revision),
      Holds: `${number(status.member_count)} members, ${number(status.node_count)} live nodes`,
      "Malformed keys": status.malformed_key_count,
    });
    const replicaHeadings = ["Replica", "Address", "Host", "Process", "Up", "Version"];
    const clusterHeadings = ["Cluster", "Driver", "Driven by", "Jobs"];
    return [
      warnings.map(notice),
      h("section", h("h2", "Replicas"), table(replicaHeadings, replicas.map(replicaRow), "None on record.")),
      h("section", h("h2", "Clusters"), table(clusterHeadings, clusters.map(clusterRow), "None.")),
      h("section", h("h2", "etcd"), etcd),
    ];
  });
}
