// An app that keeps nodes: the health of each template, its update, and its versions.

import { badge, h, table } from "./dom.js";
import { feed } from "./feeds.js";
import { idLink, notice, prose } from "./parts.js";
import { moment, number } from "./format.js";

export function appStatus(app) {
  const { statuses, reverted, versions = [] } = feed("app", { app }, 2).data ?? {};
  if (!statuses) return null;
  const templateHeadings = ["Template", "Health", "Ready", "Up to date", "Outdated", "Why"];
  return h(
    "div.records",
    h("h2", "Templates"),
    h("div", reverted && notice(`Version ${reverted.number} failed, and was reverted. ${reverted.message ?? ""}`)),
    table(templateHeadings, statuses.map(templateRow)),
    h("h2", "Versions"),
    h("div.short", table(["Version", "State", "Made", "By", "Changes"], versions.toReversed().map(versionRow), "None.")),
  );
}

function templateRow({ template = "supervisor", count = 0, available_count = 0, outdated_count = 0, ...status }) {
  const health = available_count < count ? "degraded" : outdated_count ? "updating" : "healthy";
  return h(
    "tr",
    h("td", template),
    h("td", badge(status.failed ? "failed" : health)),
    h("td", `${number(available_count)} of ${number(count)}`),
    h("td", number(status.ready_count)),
    h("td", number(outdated_count)),
    h("td.prose", prose(status.message), status.node_id && [" ", idLink(status.node_id)]),
  );
}

function versionRow({ number: version, state = "", created_at, cause, changes = [], message, node_id }) {
  return h(
    "tr",
    { key: version },
    h("td", version),
    h("td", badge(state.replace("VERSION_STATE_", "").replace("_", " ").toLowerCase())),
    h("td", moment(created_at)),
    h("td", cause),
    h("td.prose", changes.join("; "), message && h("div", prose(message), " ", idLink(node_id))),
  );
}
