// A node's log: a page of it at a time, a search of all of it, and its download.

import { h } from "./dom.js";
import { feed } from "./feeds.js";
import { notice } from "./parts.js";
import { link } from "./place.js";
import { get, getJson } from "./service.js";
import { counted } from "./format.js";

// Less than the service sends, so that a page overlaps the next.
const STEP_BYTES = 60000;
const MOST_FOUND = 200;
const COLOURS = { red: "red", green: "green", brown: "amber", blue: "blue", magenta: "violet", cyan: "blue" };

const box = () => document.getElementById("log");
let downloadProblem = "";

/** Whether the reader has scrolled up in the log, or selected some of it. */
function isHeld() {
  const log = box();
  if (!log) return false;
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && selection.containsNode(log, true);
  return hasSelection || log.scrollTop + log.clientHeight < log.scrollHeight - 8;
}

/** Runs `update`, and keeps the end of the log in view unless the reader holds it. */
export function followLog(update) {
  const [before, wasHeld] = [box(), isHeld()];
  update();
  if (box()?.dataset.key === "latest" && !(wasHeld && box() === before)) box().scrollTo(0, box().scrollHeight);
}

export function logSection({ node: id, from, grep }) {
  const { data, error } = from ? feed("lines", { id, offset: from }, 5) : feed("lines", { id }, 1, readLatest);
  const go = (name, offset) => h("a", { key: name, href: link({ from: offset }) }, name);
  const line = ([offset, spans], index) => h("span", { key: offset }, spans.map(span), index < data.lines.length - 1 && "\n");
  return [
    h("h2", "Log", !from && isHeld() && h("small", "paused until you return to its end")),
    h(
      "div.filters",
      h("input", { id: "grep", type: "search", value: grep, placeholder: "Search the whole log", "aria-label": "Search the log" }),
      h("button.chip", { id: "download", value: id }, "Download"),
    ),
    h("div", [error?.message, downloadProblem].filter(Boolean).map(notice), grep?.trim() && found(id, grep)),
    h("pre", { id: "log", key: from ?? "latest", tabindex: 0 }, data && (data.lines.length ? data.lines.map(line) : "No output.")),
    h(
      "p.pager",
      data?.start > 0 && [go("Start", "0"), go("Earlier", String(Math.max(0, data.start - STEP_BYTES)))],
      from && [data?.has_more && go("Later", data.end), go("Latest", "")],
    ),
  ];
}

async function readLatest(route, parameters, before) {
  if (before && isHeld()) return before;
  const latest = await getJson(route, { ...parameters, seen: before?.end });
  return before && isHeld() ? before : (latest ?? before);
}

function span([text, name, isBold]) {
  const tone = COLOURS[name.replace("bright", "")];
  // Mixed with the text's own colour, so that it shows on a light page and on a dark one.
  const colour = tone ? `var(--${tone})` : /^[0-9a-f]{6}$/.test(name) && `color-mix(in srgb, #${name} 65%, var(--text))`;
  return colour || isBold ? h(isBold ? "span.bold" : "span", { colour }, text) : text;
}

function found(id, find) {
  const { data, error } = feed("lines", { id, find }, (last) => (last?.has_more && !last.isFull ? 0 : 5), searchOn);
  if (!data) return error ? notice(error.message) : h("small", "Searching…");
  const hit = ([offset, spans]) => h("a", { key: offset, href: link({ from: String(offset) }) }, spans.map(([text]) => text));
  const count = counted(data.lines.length, "line");
  return [
    error && notice(error.message),
    h("small", data.isFull ? `The first ${count}` : data.has_more ? `${count} so far…` : count),
    data.lines.length > 0 && h("pre", { id: "found" }, data.lines.map(hit)),
  ];
}

/** Searches one more part of the log. */
async function searchOn(route, parameters, before = { lines: [], end: 0 }) {
  if (before.isFull) return before;
  const part = await getJson(route, { ...parameters, offset: String(before.end) });
  const lines = [...before.lines, ...part.lines];
  return { ...part, lines: lines.slice(0, MOST_FOUND), isFull: lines.length > MOST_FOUND };
}

/** Saves all that is kept, as it was written. A plain link could not carry the sign-in. */
async function download(id) {
  const { end } = await getJson("lines", { id });
  const parts = [];
  for (let offset = 0; offset < end; ) {
    const answer = await get("log", { id, offset });
    parts.push(await answer.blob());
    if (!parts.at(-1).size) break;
    offset = Number(answer.headers.get("Log-End"));
  }
  const href = URL.createObjectURL(new Blob(parts));
  h("a", { href, download: `${id}.log` }).click();
  URL.revokeObjectURL(href);
}

addEventListener("click", ({ target }) => {
  if (target.id !== "download") return;
  downloadProblem = "";
  download(target.value).catch((error) => (downloadProblem = `The download failed. ${error.message}`));
});
