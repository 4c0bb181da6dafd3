// Talks to the replica. The sign-in is in this origin's storage: a cookie would go to every port.

const STORED = "watchbill-sign-in";
const TIMEOUT_MS = 15000;

// In memory alone: whoever takes the port can serve a page that reads this origin's storage.
let renewal = null;
let renewing = null;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function signIn(code) {
  const answer = await send("sign-in", code, "POST");
  localStorage.setItem(STORED, (await answer.json()).token);
  renewal = null;
}

export const hasSignIn = () => localStorage.getItem(STORED) !== null;

export async function get(route, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const ask = (path) => send(path, localStorage.getItem(STORED), "GET");
  try {
    renewal ??= await (await ask("renewal")).json();
    return await ask(`${route}?${query}`);
  } catch (error) {
    if (error.status !== 401 || !renewal?.key) throw error;
    await (renewing ??= renew(renewal).finally(() => (renewing = null)));
    return ask(`${route}?${query}`);
  }
}

/** Signs in to the replica that now has the port, once it has proved that it has the key. */
async function renew({ ticket, key }) {
  const challenge = crypto.randomUUID();
  const { replica, proof } = await (await send(`renew?challenge=${challenge}`, ticket, "POST")).json();
  if (proof !== (await sign(key, `proof ${replica} ${challenge}`))) {
    throw new Refusal(0, "Another program has the service's port.");
  }
  localStorage.setItem(STORED, `wbview_${await sign(key, `token ${replica}`)}`);
}

async function sign(key, text) {
  const bytes = (value) => new TextEncoder().encode(value);
  const usable = await crypto.subtle.importKey("raw", bytes(key), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const signature = new Uint8Array(await crypto.subtle.sign("HMAC", usable, bytes(text)));
  return Array.from(signature, (byte) => byte.toString(16).padStart(2, "0")).join("");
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
