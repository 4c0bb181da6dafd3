// What is on show is kept in the URL's fragment, so that links and the back button work.

export function place() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** A link to the present place with these changes. An empty value removes its key. */
export function link(changes, from = place()) {
  const entries = Object.entries({ ...from, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}
