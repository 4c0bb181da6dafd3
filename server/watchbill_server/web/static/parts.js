// Small parts that several views share.

import { h } from "./dom.js";
import { detailLink, link } from "./place.js";
import { counted, number } from "./format.js";

export const notice = (text) => h("p.notice", prose(text));
export const closeLink = () => h("a.close", { href: detailLink({}), "aria-label": "Close" }, "×");

export function idLink(id) {
  return id && h("a", { href: detailLink(id.startsWith("s-") ? { set: id } : { node: id }) }, id);
}

/** A message, with what is in backticks as code, and each id of a node or set given to `showId`. */
export function prose(text, showId = idLink) {
  return text?.split(/(`[^`\n]+`|(?<![\w-])[ns]-[a-z0-9]{6,}(?:-\d+)*(?![\w-]))/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part.startsWith("`") ? h("code", part.slice(1, -1)) : showId(part);
  });
}

export function explanation(node) {
  const scheduler = node.scheduler_reason;
  const adds = scheduler && !node.message?.includes(scheduler);
  return [node.message, adds && `The scheduler says: ${scheduler}`].filter(Boolean).join(" ");
}

/** A template's command, quoted as for a shell. */
export function commandLine(template) {
  const escaped = (control) => `'$'\\x${control.charCodeAt().toString(16).padStart(2, "0")}''`;
  const inQuotes = (word) => word.replaceAll("'", "'\\''").replace(/[\0-\x08\x0b-\x1f\x7f]/g, escaped);
  const quoted = (word) => (/^[\w@%+=:,./{}-]+$/.test(word) ? word : `'${inQuotes(word)}'`);
  return template?.command && h("pre", template.command.map(quoted).join(" "));
}

export function pager({ shown, count, skip, page_size }, noun, key = "skip") {
  if (count <= page_size) return null;
  return h(
    "p.pager",
    `${number(skip + 1)} to ${number(skip + shown.length)} of ${counted(count, noun)}`,
    skip > 0 && h("a", { key: "previous", href: link({ [key]: Math.max(0, skip - page_size) }) }, "Previous"),
    skip + page_size < count && h("a", { key: "next", href: link({ [key]: skip + page_size }) }, "Next"),
  );
}
