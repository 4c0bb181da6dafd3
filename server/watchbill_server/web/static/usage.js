// A node's CPU and memory against what was asked for. The service keeps no series, so the plots
// begin when the node is opened. One that had ended by then shows its mean and its peak.

import { facts, h } from "./dom.js";
import { feed } from "./feeds.js";
import { getJson } from "./service.js";
import { duration, memory, number } from "./format.js";

const MOST_SAMPLES = 150;

export const usageFeed = (id) => feed("usage", { id }, 2, sample);

async function sample(route, parameters, before) {
  const { node, template } = await getJson(route, parameters);
  let samples = before?.node.incarnation === node.incarnation ? before.samples : [];
  const [at, previous] = [Date.parse(node.measured_at) / 1000, samples.at(-1)];
  if (at > (previous?.at ?? 0)) {
    const seconds = node.cpu_seconds ?? 0;
    const cpu = previous && Math.max(0, seconds - previous.seconds) / (at - previous.at);
    samples = [...samples, { at, seconds, cpu, bytes: Number(node.used_memory_bytes ?? 0) }].slice(-MOST_SAMPLES);
  }
  return { node, template, samples };
}

export function usagePlots({ node, samples }) {
  if (node.cpu_seconds == null && !samples.length) return null;
  const series = (name) => samples.filter((one) => one[name] != null).map((one) => [one.at, one[name]]);
  const seconds = (Date.parse(node.measured_at ?? node.state_since) - Date.parse(node.started_at)) / 1000;
  const mean = seconds > 0 && node.cpu_seconds != null ? node.cpu_seconds / seconds : null;
  const [peak, asked] = [Number(node.peak_memory_bytes ?? 0), Number(node.memory_bytes ?? 0)];
  const [cpus, bytes] = [series("cpu"), series("bytes")];
  const level = (value) => (value === null ? [] : [[0, value]]);
  return [
    h("h2", "Use", samples.length > 1 && h("small", `over ${duration(samples.at(-1).at - samples[0].at)}`)),
    h(
      "div.plots",
      plot("CPU", cpus, node.cpu, number) ?? plot("Mean CPU", level(mean), node.cpu, number),
      plot("Memory", bytes, asked, memory) ?? plot("Peak memory", level(peak || null), asked, memory),
    ),
    facts({
      "CPU time": node.cpu_seconds != null && duration(node.cpu_seconds),
      "Mean CPU": cpus.length > 0 && mean !== null && number(mean),
      "Peak memory": bytes.length > 0 && peak > 0 && memory(peak),
    }),
  ];
}

function plot(name, points, asked, format) {
  if (!points.length) return null;
  const [[first], [last, latest]] = [points[0], points.at(-1)];
  const top = Math.max(asked ?? 0, ...points.map(([, value]) => value)) || 1;
  const y = (value) => 95 - (90 * value) / top;
  const line = points.map(([at, value]) => `${(100 * (at - first)) / (last - first || 1)},${y(value)}`);
  return h(
    "figure",
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      asked > 0 && h("polyline.asked", { points: `0,${y(asked)} 100,${y(asked)}` }),
      h("polyline", { points: [...line, `100,${y(latest)}`].join(" ") }),
    ),
    h("figcaption", `${name} ${format(latest)}`, asked > 0 && ` of ${format(asked)} asked for`),
  );
}
