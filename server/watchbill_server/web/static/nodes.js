// The first view: what is not running and why, an app's members, and the nodes.

import { appStatus } from "./app.js";
import { badge, h, table } from "./dom.js";
import { feed } from "./feeds.js";
import { explanation, idLink, notice, pager, prose } from "./parts.js";
import { link } from "./place.js";
import { age, number, word } from "./format.js";

export function nodesView(here, { apps, members, problems, nodes }) {
  const warnings = feed("status", {}, 5).data?.warnings ?? [];
  const isIncomplete = apps.shown.some((app) => app.name === here.app && app.stale);
  if (!apps.count) return [h("div", warnings.map(notice)), nothingYet()];
  // Each part keeps its place when empty, so that the search field is never made anew.
  return [
    h("div", warnings.map(notice)),
    h("section", problems.count > 0 && problemList(problems, here)),
    h("section", here.app && appStatus(here.app)),
    h("section", here.app && memberList(members, isIncomplete)),
    h("section", h("h2", "Nodes"), filters(here, nodes), nodeTable(here, nodes), pager(nodes, "node")),
  ];
}

function nothingYet() {
  return h(
    "section.welcome",
    h("h1", "No apps yet"),
    h("p", "An app shows here from its first use. Try:"),
    h("pre", "watchbill request demo -- python3 -m http.server {port} --bind {host}"),
  );
}

function problemList({ shown, count }, here) {
  const card = ({ key, node, last_line, count: alike }) => {
    const state = word(node.state);
    const href = link({ app: node.app, state, reason: node.reason, node: node.id }, {});
    return h(
      "a.card",
      { href, key, "data-state": state },
      h("strong", `${number(alike)} ${state}`, node.reason && h("code", node.reason)),
      h("span", node.node_set && state === "failed" && `Rank ${node.rank ?? 0} of ${node.node_set}: `, prose(explanation(node), String)),
      last_line && h("samp", last_line),
      h("small", `${node.app} on ${node.queue}, ${alike > 1 ? "latest " : ""}${age(node.state_since)} ago`),
    );
  };
  const toggle = h("a", { href: link({ problems: here.problems ? "" : "all" }) }, here.problems ? "fewer" : `${shown.length} of ${count}`);
  return [
    h("h2", "Needs a look", (count > shown.length || here.problems) && h("small", toggle)),
    h("div.cards", shown.map(card)),
  ];
}

function memberList({ shown, count }, isIncomplete) {
  const row = (member) =>
    h(
      "tr",
      { key: `${member.role} ${member.address}` },
      h("td", word(member.role)),
      h("td.mono", member.address),
      h("td", badge(word(member.state))),
      h("td.mono", idLink(member.node_id)),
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
      ["reason", "queue", "host"].map(
        (name) =>
          here[name] && h("a.chip", { href: link({ [name]: "", skip: "" }), "aria-current": "true" }, `${here[name]} ×`),
      ),
    ),
    h("input", {
      id: "find",
      type: "search",
      value: here.find,
      placeholder: "Id, app, state, reason or host",
      "aria-label": "Find nodes",
    }),
  );
}

function nodeTable(here, { shown }) {
  const row = (node) =>
    h(
      "tr",
      { key: node.id, "aria-current": node.id === here.node && "true" },
      h(
        "td.mono",
        idLink(node.id),
        word(node.role) === "supervisor" && h("small", " supervisor"),
        node.node_set && h("small", ` rank ${node.rank ?? 0}`),
      ),
      !here.app && h("td.extra", node.app),
      h("td", badge(word(node.state))),
      h("td.extra", age(node.state_since)),
      h("td.extra", node.queue),
      h("td.mono.extra", node.address ?? node.host),
      h("td.line", { title: explanation(node) }, prose(explanation(node), String)),
    );
  const extra = (name) => h("th.extra", name);
  const headings = ["Node", !here.app && extra("App"), "State", ...["For", "Queue", "Where"].map(extra), "Why"];
  return table(headings.filter(Boolean), shown.map(row), "No nodes match.");
}
