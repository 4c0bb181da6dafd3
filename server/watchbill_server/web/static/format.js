// Formats numbers, times and names for display.

let skew = 0;

/** Ages are taken from the service's clock, since the browser's may be wrong. */
export function setClock(seconds) {
  skew = seconds * 1000 - Date.now();
}

export const now = () => Date.now() + skew;
export const number = (value) => Number(value ?? 0).toLocaleString("en", { maximumFractionDigits: 2 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const age = (time) => (time ? duration(Math.floor((now() - Date.parse(time)) / 1000)) : "");
export const moment = (time) => (time ? new Date(time).toLocaleString("sv") : "");

/** NODE_STATE_READY gives "ready". */
export const word = (value) => String(value ?? "").split("_").pop().toLowerCase();

export function duration(seconds) {
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * length) return `${Math.floor(seconds / length)} ${unit}`;
  }
  return `${Number(Math.max(0, seconds).toFixed(seconds < 10 ? 1 : 0))} s`;
}

export function memory(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, Number(bytes ?? 0))) / 10));
  return `${Number((Number(bytes ?? 0) / 1024 ** power).toFixed(1))} ${units[power]}`;
}
