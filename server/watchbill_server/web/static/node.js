// One node: why it is as it is, its timeline, what it uses and its log.

import { badge, facts, h, table } from "./dom.js";
import { feed } from "./feeds.js";
import { logSection } from "./log.js";
import { closeLink, commandLine, explanation, idLink, notice, prose } from "./parts.js";
import { usageFeed, usagePlots } from "./usage.js";
import { duration, memory, moment, now, number, word } from "./format.js";

const ENDED = ["finished", "failed"];

export function nodeDetail(here) {
  const id = here.node;
  const { data, error } = feed("node", { id }, 1);
  if (!data) return [h("h1", h("span.mono", id), closeLink()), error && notice(error.message)];
  const { node, events } = data;
  const usage = usageFeed(id).data;
  return [
    h("h1", h("span.mono", id), badge(word(node.state)), closeLink()),
    h(
      "div",
      error && notice(error.message),
      h("p.why", node.reason && h("code", node.reason), prose(explanation(node))),
      node.warnings?.map(notice),
    ),
    h("section", h("h2", "Timeline"), timeline(node, events)),
    h("section", node.incarnation > 1 && attempts(events)),
    h("section", usage && usagePlots(usage)),
    h("section", { key: `log ${id}` }, logSection(here)),
    h("section", h("h2", "Details"), details(node, usage?.template)),
  ];
}

/** Each attempt whose events are still kept, with the last thing that was said of it. */
function attempts(events) {
  const row = ([attempt, own]) =>
    h("tr", h("td", attempt), h("td", moment(own[0].time).replace(" ", "\n")), h("td.prose", prose(own.at(-1).message) ?? word(own.at(-1).kind)));
  const rows = [...Map.groupBy(events, (event) => event.incarnation ?? 1)].map(row);
  return [h("h2", "Attempts"), h("div", { id: "attempts" }, table(["Attempt", "From", "Outcome"], rows, "None on record."))];
}

function timeline(node, events) {
  // Events are forgotten sooner than a node that keeps running.
  const known = events.length ? events : [{ kind: node.state, time: node.state_since }];
  const steps = known.map((event, index) => {
    const state = word(event.kind);
    const until = known[index + 1] ? Date.parse(known[index + 1].time) : now();
    const seconds = ENDED.includes(state) ? null : Math.max(0, until - Date.parse(event.time)) / 1000;
    return { ...event, state, seconds };
  });
  const step = ({ state, time, seconds, incarnation }) =>
    h(
      "li",
      { "data-state": state },
      h("span", state, incarnation > 1 && h("small", ` attempt ${incarnation}`)),
      h("span", seconds !== null && duration(seconds)),
      h("small", moment(time)),
    );
  const part = ({ state, seconds }) => h("i", { "data-state": state, share: Math.round(1000 * seconds) });
  return [h("div.bar", steps.map(part)), h("ol.timeline", steps.map(step))];
}

function details(node, template) {
  const asked = [
    node.cpu && `${number(node.cpu)} CPU`,
    node.memory_bytes && memory(node.memory_bytes),
    node.gpus && `${node.gpus} GPU`,
  ];
  return facts({
    Command: commandLine(template),
    App: node.app,
    Role: word(node.role),
    Address: node.address,
    Host: node.host,
    Process: node.pid,
    "Exit code": node.exit_code,
    Queue: node.queue,
    Job: node.job_id,
    "Asked for": asked.filter(Boolean).join(", "),
    Template: node.template,
    Set: node.node_set && [idLink(node.node_set), `, rank ${node.rank ?? 0}`],
    Attempt: node.incarnation,
    Request: node.request_id,
    Requested: moment(node.created_at),
  });
}
