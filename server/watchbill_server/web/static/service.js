// Talks to the replica. The sign-in is in this origin's storage: a cookie would go to every port.

const STORED = "watchbill-sign-in";
const TIMEOUT_MS = 15000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function signIn(code) {
  const answer = await send("sign-in", code, "POST");
  localStorage.setItem(STORED, (await answer.json()).token);
}

export const hasSignIn = () => localStorage.getItem(STORED) !== null;

export function get(route, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return send(`${route}?${query}`, localStorage.getItem(STORED), "GET");
}

export async function getJson(route, parameters) {
  return (await get(route, parameters)).json();
}

async function send(path, token, method) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let answer;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    answer = await fetch(`internal/${path}`, { method, headers, signal });
  } catch {
    throw new Refusal(0, "The service does not answer.");
  }
  if (answer.ok) return answer;
  const body = await answer.json().catch(() => ({}));
  throw new Refusal(answer.status, body.message ?? `The service answered ${answer.status}.`);
}
