// What is on show is kept in the URL's fragment, so that links and the back button work.

export function place() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

const STORED = "watchbill-place";

/** A new sign-in link opens in a new tab, and leads to the last place. */
export const savePlace = () => localStorage.setItem(STORED, link({ "sign-in": "" }));
export const savedPlace = () => localStorage.getItem(STORED) ?? "";

/** A link to the present place with these changes. An empty value removes its key. */
export function link(changes, from = place()) {
  const entries = Object.entries({ ...from, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}

/** A link that opens a node or a set beside the present view, or with neither closes it. */
export function detailLink({ node, set }) {
  return link({ node, set, ranks: "", from: "", grep: "" });
}
