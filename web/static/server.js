// Talking to the page's own server.

const TOKEN = "squadbus.token";

export class Failure extends Error {
  constructor(code, message, isUnknown) {
    super(message);
    this.code = code;
    this.isUnknown = isUnknown; // no answer came, so what was sent may have happened
  }
}

export const isLoggedIn = () => localStorage.getItem(TOKEN) !== null;

export const forgetLogin = () => localStorage.removeItem(TOKEN);

export async function logIn(code) {
  localStorage.setItem(TOKEN, (await post("login", { code, device: device() })).token);
}

export async function get(name, query, signal) {
  return read(await call(`${name}?${new URLSearchParams(query)}`, { signal }), "json");
}

export async function post(name, body) {
  return read(await call(name, { method: "POST", body: JSON.stringify(body) }), "json");
}

// The type is ours to choose, so that a peer's file is never taken for a page of this origin.
export async function fileAddress(path, type = "application/octet-stream") {
  const content = await read(await call(`file?${new URLSearchParams({ path })}`, {}), "blob");
  return URL.createObjectURL(new Blob([content], { type }));
}

async function call(path, options) {
  const token = localStorage.getItem(TOKEN);
  // Under the page's own policy, a browser would send "null" as the origin of a POST.
  const ours = { headers: { Authorization: `Bearer ${token}` }, referrerPolicy: "strict-origin" };
  const response = await fetch(`/api/${path}`, { ...ours, ...options }).catch(noAnswer);
  if (response.ok) return response;
  const { code, message } = await read(response, "json");
  if (code === "not_logged_in" && localStorage.getItem(TOKEN) === token) {
    forgetLogin();
    dispatchEvent(new CustomEvent("loggedout", { detail: message }));
  }
  throw new Failure(code, message, response.status >= 500);
}

const read = (response, as) => response[as]().catch(noAnswer);

function noAnswer(error) {
  if (error.name === "AbortError") throw error;
  throw new Failure("no_answer", "The page's server did not answer. Try again: nothing can happen twice.", true);
}

function device() {
  const first = (...names) => names.find((name) => navigator.userAgent.includes(name));
  const browser = first("Firefox", "Edg", "Chrome", "Safari")?.replace("Edg", "Edge") ?? "A browser";
  return `${browser} on ${first("iPhone", "iPad", "Android", "Windows", "Mac", "Linux") ?? "an unknown system"}`;
}
