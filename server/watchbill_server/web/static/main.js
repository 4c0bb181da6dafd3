// The frame of the page: signing in, the tabs, the list of apps, and whether the view is current.

import { h, render } from "./dom.js";
import { feed, restartFeeds, startDrawing } from "./feeds.js";
import { followLog } from "./log.js";
import { nodeDetail } from "./node.js";
import { setDetail } from "./node_set.js";
import { nodesView } from "./nodes.js";
import { detailLink, link, place, savePlace, savedPlace } from "./place.js";
import { prose } from "./parts.js";
import { getJson, hasSignIn, signIn } from "./service.js";
import { eventsView, queuesView, serviceView } from "./tables.js";
import { counted, moment, number, setClock } from "./format.js";

const VIEWS = { nodes: nodesView, queues: queuesView, events: eventsView, service: serviceView };
const STALE_AFTER_MS = 5000;

const part = (id) => document.getElementById(id);
let last = null;
let linkProblem = "";
const scrolledFor = {};

async function loadOverview(route, parameters) {
  const overview = await getJson(route, parameters);
  setClock(overview.now);
  if (parameters.app === place().app) last = { overview, app: parameters.app, at: Date.now() };
  linkProblem = "";
  return overview;
}

function draw() {
  const here = place();
  const { app, state, reason, queue, host, find, skip, problems } = here;
  const wanted = { app, state, reason, queue, host, find, skip, problems };
  const { error } = feed("overview", wanted, 1, loadOverview);
  if ([400, 403].includes(error?.status)) last = null;
  const view = Object.hasOwn(VIEWS, here.view) ? here.view : "nodes";
  const problem = last && whyStale(error);
  const pulse = last ? (problem ? "stale" : "live") : "";
  document.title = [here.app, "watchbill"].filter(Boolean).join(" · ");
  document.body.dataset.pulse = pulse;
  render(part("pulse"), pulse);
  render(part("banner"), problem && prose(problem));
  if (!last) {
    for (const id of ["tabs", "apps", "detail"]) render(part(id));
    return render(part("view"), error && welcome(error));
  }

  render(part("tabs"), Object.keys(VIEWS).map((name) => tab(name, view, here)));
  render(part("apps"), ["nodes", "events"].includes(view) && appList(last.overview.apps, here));
  render(part("view"), last.app === app && h("div", { key: view }, VIEWS[view](here, last.overview)));
  followLog(() => render(part("detail"), here.node ? nodeDetail(here) : here.set && setDetail(here)));
  toTop("view", [view, { ...wanted, find: "" }, here.cluster]);
  toTop("detail", [here.node, here.set, here.ranks]);
}

function toTop(id, shown) {
  if (scrolledFor[id] !== JSON.stringify(shown)) part(id).scrollTo(0, 0);
  scrolledFor[id] = JSON.stringify(shown);
}

function whyStale(error) {
  const since = `This view is stale: it is from ${moment(last.at)}.`;
  if (error) return `${since} ${error.message}`;
  if (Date.now() - last.at > STALE_AFTER_MS) return `${since} The service is slow to answer.`;
  if (!last.overview.stale) return "";
  return "This view is stale: the replica is out of touch with etcd. Nodes keep running.";
}

function welcome(error) {
  if (error.status !== 401) {
    return h("section.welcome", h("p", prose(error.message)), h("a", { href: "#" }, "Start afresh"));
  }
  return h(
    "section.welcome",
    h("h1", "Sign in"),
    h("p", prose(linkProblem || (hasSignIn() ? error.message : "Open the link that this command prints:"))),
    h("pre", "watchbill dashboard"),
  );
}

function tab(name, current, here) {
  const href = link({ view: name === "nodes" ? "" : name }, { app: here.app });
  return h("a", { href, "aria-current": name === current && "page" }, name);
}

function appList({ shown, count }, here) {
  const entry = (name, ...content) => {
    const href = link({ app: name }, { view: here.view });
    return h("a", { href, key: name, "aria-current": name === (here.app ?? "") && "page" }, content);
  };
  return [
    entry("", h("strong", "All apps")),
    shown.map((app) => entry(app.name, h("strong", app.name), appSummary(app))),
    count > shown.length && h("small", `and ${counted(count - shown.length, "more app")}`),
  ];
}

function appSummary({ states, supervisors, stale }) {
  const { pending = 0, submitted = 0, starting = 0, ready = 0, stopping = 0, failed = 0 } = states;
  const counts = Object.entries({ ready, waiting: pending + submitted + starting, stopping, failed });
  const some = counts.filter(([, count]) => count);
  return [
    some.length > 0 &&
      h("span.bar", some.map(([state, share]) => h("i", { "data-state": state, share }))),
    h("small", some.map(([state, count]) => `${number(count)} ${state}`).join(", ") || "no live nodes"),
    supervisors.length > 0 && h("small", `supervisor ${supervisors.join(", ")}`),
    stale && h("small", "its list of members is stale"),
  ];
}

async function useLink() {
  const code = place()["sign-in"];
  if (!code) return false;
  history.replaceState(null, "", location.pathname + savedPlace());
  await signIn(code).catch((error) => (linkProblem = error.message));
  return true;
}

await useLink();
const redraw = startDrawing(draw);
setInterval(() => document.hidden || redraw(), 1000);
addEventListener("hashchange", async () => {
  if (await useLink()) restartFeeds();
  for (const field of document.querySelectorAll("input")) field.value = place()[field.id] ?? "";
  savePlace();
  redraw();
});
addEventListener("input", ({ target }) => {
  history.replaceState(null, "", link({ [target.id]: target.value, ...(target.id === "find" && { skip: "" }) }));
  savePlace();
  redraw();
});
addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && (place().node || place().set)) location.hash = detailLink({});
});
