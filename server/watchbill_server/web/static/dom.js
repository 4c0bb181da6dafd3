// Builds and updates the page. Strings only ever become text nodes, so none is read as markup.

/** `h("td.wide", {title}, ...children)`. A child that is null, false or "" is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name === "share") element.dataset.share = value;
      else if (value != null && value !== false) element.setAttribute(name, value);
    }
  }
  element.append(...present(children));
  return element;
}

/** Changes only what differs, so that focus, selection and scrolling outlast an update. */
export function render(parent, ...children) {
  const wanted = document.createDocumentFragment();
  wanted.append(...present(children));
  patchChildren(parent, wanted);
  // The content security policy forbids style attributes, and allows this.
  for (const part of parent.querySelectorAll("[data-share]")) {
    part.style.flexGrow = part.dataset.share;
  }
}

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return h("p.empty", whenEmpty);
  const head = h("tr", headings.map((heading) => (heading instanceof Node ? heading : h("th", heading))));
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
  const [have, want] = [[...current.childNodes], [...wanted.childNodes]];
  want.forEach((node, index) => (have[index] ? patch(have[index], node) : current.append(node)));
  have.slice(want.length).forEach((node) => node.remove());
}

function patch(current, wanted) {
  if (current.nodeName !== wanted.nodeName) {
    current.replaceWith(wanted);
  } else if (current.nodeType === Node.TEXT_NODE) {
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
