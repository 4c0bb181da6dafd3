// One node set, with its ranks.

import { badge, facts, h, table } from "./dom.js";
import { feed } from "./feeds.js";
import { closeLink, commandLine, explanation, idLink, notice, pager, prose } from "./parts.js";
import { moment, word } from "./format.js";

export function setDetail({ set: id, ranks: skip }) {
  const { data, error } = feed("node_set", { id, skip }, 2);
  const head = [
    h("h1", h("span.mono", id), data && badge(word(data.set.state)), closeLink()),
    h("div", error && notice(error.message)),
  ];
  if (!data) return head;
  const { set, ranks } = data;
  const row = (node) =>
    h(
      "tr",
      { key: node.id },
      h("td", node.rank ?? 0),
      h("td.mono", idLink(node.id)),
      h("td.prose", badge(word(node.state)), node.reason && h("code", node.reason)),
      h("td", node.host),
    );
  const details = facts({
    Command: commandLine(set.template),
    App: set.app,
    Queue: set.queue,
    Job: set.job_id,
    Annotations: Object.entries(set.annotations ?? {}).sort().map((pair) => h("div", h("code", pair.join("=")))),
    Requested: moment(set.created_at),
  });
  return [
    head,
    h("p.why", set.reason && h("code", set.reason), prose(explanation(set))),
    h(
      "section",
      h("h2", "Ranks"),
      table(["Rank", "Node", "State", "Host"], ranks.shown.map(row), "None on record."),
      pager(ranks, "rank", "ranks"),
    ),
    h("section", h("h2", "Details"), details),
  ];
}
