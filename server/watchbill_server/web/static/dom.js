// Builds and updates the page. Strings only ever become text nodes, so none is read as markup.

const SVG = ["svg", "polyline"];
const SVG_SPACE = "http://www.w3.org/2000/svg";

/** `h("td.wide", {title}, ...children)`. A child that is null, false or "" is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.includes(tag) ? document.createElementNS(SVG_SPACE, tag) : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value == null || value === false) continue;
      if (["share", "key", "colour"].includes(name)) element.dataset[name] = value;
      else element.setAttribute(name, value);
    }
  }
  element.append(...present(children));
  return element;
}

/** Changes only what differs, so that focus, selection and scrolling outlast an update.
 * An element with a `key` is only ever updated from one with the same key. */
export function render(parent, ...children) {
  const wanted = document.createDocumentFragment();
  wanted.append(...present(children));
  const focused = document.activeElement;
  patchChildren(parent, wanted);
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  // The content security policy forbids style attributes, and allows this.
  for (const part of parent.querySelectorAll("[data-share]")) {
    part.style.flexGrow = part.dataset.share;
  }
  for (const part of parent.querySelectorAll("[data-colour]")) {
    part.style.color = part.dataset.colour;
  }
}

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return h("p.empty", whenEmpty);
  const head = h("tr", headings.map((heading) => (heading instanceof Node ? heading : h("th", heading))));
  // On a phone, each cell stands under its column's name.
  for (const row of rows) {
    [...row.cells].forEach((cell, index) => (cell.dataset.heading = head.cells[index].textContent));
  }
  return h("div.scroll", h("table", h("thead", head), h("tbody", rows)));
}

export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => present([value]).length);
  return h("dl", given.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

export function badge(state) {
  return h("span.badge", { "data-state": state }, state);
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}

function patchChildren(current, wanted) {
  const keyOf = (node) => node.dataset?.key;
  const have = [...current.childNodes];
  const keyed = new Map(have.filter(keyOf).map((node) => [keyOf(node), node]));
  const others = have.filter((node) => !keyOf(node)).values();
  const pairs = [...wanted.childNodes].map((node) => {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : others.next().value;
    return [old?.nodeName === node.nodeName ? old : node, node];
  });
  const kept = new Set(pairs.map(([node]) => node));
  for (const node of have) if (!kept.has(node)) node.remove();
  let next = current.firstChild;
  for (const [node, model] of pairs) {
    if (node === next) next = next.nextSibling;
    else current.insertBefore(node, next);
    if (node !== model) patch(node, model);
  }
}

function patch(current, wanted) {
  if (current.nodeType === Node.TEXT_NODE) {
    if (!wanted.data.startsWith(current.data)) current.data = wanted.data;
    else if (wanted.length > current.length) current.appendData(wanted.data.slice(current.length));
  } else if (!current.isEqualNode(wanted)) {
    for (const name of current.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) current.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) current.setAttribute(name, value);
    patchChildren(current, wanted);
  }
}
