// The first view: what is not running and why, an app's members, and the nodes.

import { badge, h, table } from "./dom.js";
import { feed } from "./feeds.js";
import { link } from "./place.js";
import { age, counted, number, withoutColours, word } from "./format.js";

export function nodesView(here, { apps, members, problems, nodes }) {
  const warnings = feed("status", {}, 5).data?.warnings ?? [];
  const templates = (here.app && feed("app", { app: here.app }, 3).data) || [];
  const isIncomplete = apps.shown.some((app) => app.name === here.app && app.stale);
  if (!apps.count) return [h("div", warnings.map(notice)), nothingYet()];
  // Each part keeps its place when empty, so that the search field is never made anew.
  return [
    h("div", warnings.map(notice), templates.filter((one) => one.message).map(templateNotice)),
    h("section", problems.count > 0 && problemList(problems)),
    h("section", here.app && memberList(members, isIncomplete)),
    h("section", h("h2", "Nodes"), filters(here, nodes), nodeTable(here, nodes), pager(nodes)),
  ];
}

export const notice = (text) => h("p.notice", text);

export function explanation(node) {
  const scheduler = node.scheduler_reason;
  const adds = scheduler && !node.message?.includes(scheduler);
  return [node.message, adds && `The scheduler says: ${scheduler}`].filter(Boolean).join(" ");
}

function templateNotice({ template, ready_count, count, message }) {
  const name = template ? `Template ${template}` : "The supervisor";
  return notice(`${name} has ${number(ready_count)} of ${number(count)} ready. ${message}`);
}

function nothingYet() {
  return h(
    "section.welcome",
    h("h1", "No apps yet"),
    h("p", "An app shows here from its first use. Try:"),
    h("pre", "watchbill request demo -- python3 -m http.server {port} --bind {host}"),
  );
}

function problemList({ shown, count }) {
  const card = ({ node, count: alike }) => {
    const state = word(node.state);
    const href = link({ app: node.app, state, reason: node.reason, node: node.id }, {});
    return h(
      "a.card",
      { href, "data-state": state },
      h("strong", `${number(alike)} ${state}`, node.reason && h("code", node.reason)),
      h("span", explanation(node)),
      node.log_tail && h("samp", withoutColours(node.log_tail)),
      h("small", `${node.app} on ${node.queue}, ${alike > 1 ? "latest " : ""}${age(node.state_since)} ago`),
    );
  };
  return [
    h("h2", "Needs a look", count > shown.length && h("small", `${shown.length} of ${count}`)),
    h("div.cards", shown.map(card)),
  ];
}

function memberList({ shown, count }, isIncomplete) {
  const row = (member) =>
    h(
      "tr",
      h("td", word(member.role)),
      h("td.mono", member.address),
      h("td", badge(word(member.state))),
      h("td.mono", member.node_id && h("a", { href: link({ node: member.node_id }) }, member.node_id)),
      h("td.prose", Object.entries(member.labels ?? {}).sort().map((pair) => h("code", pair.join("=")))),
    );
  return [
    h(
      "h2",
      "Supervisors and registered workers",
      count > shown.length && h("small", `the first ${shown.length} of ${number(count)}`),
    ),
    isIncomplete && notice("This list is stale: members are on their way back from a replica that ended."),
    h("div.short", table(["Role", "Address", "State", "Node", "Labels"], shown.map(row), "None.")),
  ];
}

function filters(here, { states }) {
  const chip = (state, count) =>
    h(
      "a.chip",
      { href: link({ state, skip: "" }), "aria-current": state === (here.state ?? "") && "true" },
      `${state || "all"} ${number(count)}`,
    );
  const all = Object.values(states).reduce((sum, count) => sum + count, 0);
  const some = Object.entries(states).filter(([state, count]) => count || state === here.state);
  return h(
    "div.filters",
    h(
      "div",
      chip("", all),
      some.map(([state, count]) => chip(state, count)),
      here.reason &&
        h("a.chip", { href: link({ reason: "", skip: "" }), "aria-current": "true" }, `${here.reason} ×`),
    ),
    h("input", {
      id: "find",
      type: "search",
      value: here.find,
      placeholder: "Id, address, host, queue or job",
      "aria-label": "Find nodes",
    }),
  );
}

function nodeTable(here, { shown }) {
  const row = (node) =>
    h(
      "tr",
      { "aria-current": node.id === here.node && "true" },
      h(
        "td.mono",
        h("a", { href: link({ node: node.id }) }, node.id),
        word(node.role) === "supervisor" && h("small", " supervisor"),
        node.node_set && h("small", ` rank ${node.rank ?? 0}`),
      ),
      !here.app && h("td.extra", node.app),
      h("td", badge(word(node.state))),
      h("td.extra", age(node.state_since)),
      h("td.extra", node.queue),
      h("td.mono.extra", node.address ?? node.host),
      h("td.line", { title: explanation(node) }, explanation(node)),
    );
  const extra = (name) => h("th.extra", name);
  const headings = ["Node", !here.app && extra("App"), "State", ...["For", "Queue", "Where"].map(extra), "Why"];
  return table(headings.filter(Boolean), shown.map(row), "No nodes match.");
}

function pager({ shown, count, skip, page_size }) {
  if (count <= page_size) return null;
  return h(
    "p.pager",
    `${number(skip + 1)} to ${number(skip + shown.length)} of ${counted(count, "node")}`,
    skip > 0 && h("a", { href: link({ skip: Math.max(0, skip - page_size) }) }, "Previous"),
    skip + page_size < count && h("a", { href: link({ skip: skip + page_size }) }, "Next"),
  );
}
