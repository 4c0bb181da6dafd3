// Polls what the page shows, and nothing else. A feed keeps its last answer through a fault.

import { getJson } from "./service.js";

const feeds = new Map();
let used = new Set();
let onUpdate = () => {};

/** Runs `draw` now and after each answer. Feeds that a drawing does not ask for are dropped. */
export function startDrawing(draw) {
  onUpdate = () => {
    used = new Set();
    draw();
    for (const key of feeds.keys()) if (!used.has(key)) feeds.delete(key);
  };
  onUpdate();
  return onUpdate;
}

/** Gives `{data, error, at}` as they are now. `load` is also given the last data, as is `seconds`
 * if it is a function. */
export function feed(route, parameters, seconds, load = getJson) {
  const key = JSON.stringify([route, parameters]);
  used.add(key);
  if (!feeds.has(key)) {
    const state = {};
    feeds.set(key, state);
    poll(state, () => feeds.get(key) === state, seconds, () => load(route, parameters, state.data));
  }
  return feeds.get(key);
}

export function restartFeeds() {
  feeds.clear();
  onUpdate();
}

async function poll(state, isWanted, seconds, load) {
  while (isWanted()) {
    try {
      Object.assign(state, { data: await load(), error: null, at: Date.now() });
    } catch (error) {
      state.error = error;
    }
    // Polling must outlast an answer that cannot be drawn, such as another program's on the port.
    queueMicrotask(onUpdate);
    const pause = typeof seconds === "function" ? seconds(state.error ? null : state.data) : seconds;
    await new Promise((resolve) => setTimeout(resolve, pause * 1000));
    // This waits for as long as the tab is hidden.
    await new Promise(requestAnimationFrame);
  }
}
