// One node: why it is as it is, its timeline and its log.

import { badge, facts, h } from "./dom.js";
import { feed } from "./feeds.js";
import { explanation, notice } from "./nodes.js";
import { link } from "./place.js";
import { get } from "./service.js";
import { duration, memory, moment, now, number, withoutColours, word } from "./format.js";

const ENDED = ["finished", "failed"];
const SHOWN_CHARACTERS = 65536;

export function nodeDetail(id) {
  const { data, error } = feed("node", { id }, 1);
  const close = h("a.close", { href: link({ node: "" }), "aria-label": "Close" }, "×");
  if (!data) return [h("h1", h("span.mono", id), close), error && notice(error.message)];
  const { node, events } = data;
  const log = feed("log", { id }, 1, readOn);
  return [
    h("h1", h("span.mono", id), badge(word(node.state)), close),
    h(
      "div",
      error && notice(error.message),
      h("p.why", node.reason && h("code", node.reason), explanation(node)),
      node.warnings?.map(notice),
    ),
    h("section", h("h2", "Timeline"), timeline(node, events)),
    h(
      "section",
      h("h2", "Log", log.data?.isCut && h("small", "its end; watchbill logs prints all that is kept")),
      h("div", log.error && notice(log.error.message)),
      h("pre", { id: "log", tabindex: 0 }, log.data && (withoutColours(log.data.text) || "No output.")),
    ),
    h("section", h("h2", "Details"), details(node)),
  ];
}

/** Adds what is new to the text so far. The decoder holds a character that was cut in two. */
async function readOn(route, parameters, before) {
  const answer = await get(route, { ...parameters, offset: before?.end });
  const [start, end] = ["Log-Start", "Log-End"].map((name) => Number(answer.headers.get(name)));
  const log = before?.end === start ? before : { text: "", decoder: new TextDecoder(), isCut: start > 0 };
  const text = log.text + log.decoder.decode(await answer.arrayBuffer(), { stream: true });
  const isCut = log.isCut || text.length > SHOWN_CHARACTERS;
  return { decoder: log.decoder, text: text.slice(-SHOWN_CHARACTERS), end, isCut };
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
      h(
        "span",
        state,
        state === "submitted" && h("small", " queued"),
        incarnation > 1 && h("small", ` incarnation ${incarnation}`),
      ),
      h("span", seconds !== null && duration(seconds)),
      h("small", moment(time)),
    );
  const part = ({ state, seconds }) => h("i", { "data-state": state, share: Math.round(1000 * seconds) });
  return [h("div.bar", steps.map(part)), h("ol.timeline", steps.map(step))];
}

function details(node) {
  const asked = [
    node.cpu && `${number(node.cpu)} CPU`,
    node.memory_bytes && memory(node.memory_bytes),
    node.gpus && `${node.gpus} GPU`,
  ];
  return facts({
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
    Set: node.node_set && `${node.node_set}, rank ${node.rank ?? 0}`,
    Incarnation: node.incarnation,
    Request: node.request_id,
    Requested: moment(node.created_at),
  });
}
