// Moving between pages, and keeping the one in sight current.

import { draw, fillTimes, setClock, toast } from "./drawing.js";
import { press, requoteDialog, restoreDrafts } from "./forms.js";
import { fileAddress, forgetLogin, get, isLoggedIn, logIn, post } from "./server.js";

const RETRY_MS = 2000;
const app = document.getElementById("app");
const otherTabs = new BroadcastChannel("squadbus");
const state = { title: "squadbus", count: null };
let watching = new AbortController();
let released = Promise.resolve();

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const here = () => location.pathname + location.search;

// Draws this address, and then each change to it, until it is called again.
async function watch(onFirstDraw) {
  watching.abort();
  const { signal } = (watching = new AbortController());
  state.address = here();
  while (!signal.aborted && isLoggedIn()) {
    try {
      if (document.hidden) {
        // A browser allows few connections to one host, so one hidden tab listens for them all.
        await navigator.locks.request("squadbus", { signal }, () => listen({ count: state.count }, signal));
        continue;
      }
      const page = await get("page", { path: here() }, signal);
      await released;
      signal.throwIfAborted();
      show(page);
      onFirstDraw?.();
      onFirstDraw = null;
      const rested = sleep(page.rest * 500);
      await listen({ version: page.version }, signal);
      await rested;
    } catch (error) {
      if (signal.aborted || !isLoggedIn()) return;
      setReachable(false);
      await sleep(RETRY_MS);
    }
  }
}

async function listen(seen, signal) {
  const news = await get("change", seen, signal);
  setReachable(true);
  showCount(news);
  otherTabs.postMessage({ count: news.count, squad: news.squad });
}

function show(page) {
  if (page.now) setClock(page.now);
  if (state.loads !== undefined && state.loads !== page.loads) requoteDialog();
  Object.assign(state, { title: page.title, loads: page.loads });
  draw(app, page.html);
  restoreDrafts(app);
  setReachable(true);
  showCount(page);
  for (const image of app.querySelectorAll("img[data-source]:not([src], [aria-busy])")) {
    image.ariaBusy = "true";
    fileAddress(image.dataset.source, image.dataset.type)
      .then((address) => (image.src = address), (failure) => toast(failure.message))
      .finally(() => (image.ariaBusy = "false"));
  }
}

function showCount({ count, squad = state.squad }) {
  if (state.count !== null && count > state.count) {
    document.getElementById("announcer").textContent = `${count} waiting for you`;
  }
  Object.assign(state, { count, squad });
  const mark = count === null ? "(?) " : count ? `(${count}) ` : "";
  document.title = `${mark}${state.title} · ${squad ?? "squadbus"}`;
  const icon = document.querySelector("link[rel=icon]");
  const address = count ? "/static/icon-needs.svg" : "/static/icon.svg";
  if (icon.getAttribute("href") !== address) icon.href = address;
}

function setReachable(isReachable) {
  document.getElementById("unreachable").hidden = isReachable;
  if (!isReachable) showCount({ count: null });
}

function showLoggedOut(why) {
  watching.abort();
  sessionStorage.clear();
  document.querySelector("dialog").close();
  app.replaceChildren(document.getElementById("logged-out").content.cloneNode(true));
  app.querySelector(".why").textContent = why;
  document.getElementById("unreachable").hidden = true;
  document.title = "Pair this browser · squadbus";
}

function go(address, stay) {
  history.replaceState({ scroll: scrollY }, "");
  if (address !== here()) history.pushState(null, "", address);
  watch(stay ? null : arrive);
}

function arrive() {
  scrollTo(0, history.state?.scroll ?? 0);
  app.querySelector("[data-opened]")?.scrollIntoView({ block: "center" });
  const search = app.querySelector("[type=search]");
  if (search) search.value = new URLSearchParams(location.search).get("q") ?? "";
  (search?.value === "" ? search : app.querySelector("h1"))?.focus({ preventScroll: true });
}

async function download({ source, download: name }) {
  const link = Object.assign(document.createElement("a"), { href: await fileAddress(source), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function logOut() {
  await post("logout", {});
  forgetLogin();
  showLoggedOut("You are logged out.");
}

async function start() {
  const given = new URLSearchParams(location.hash.slice(1));
  let why = "";
  if (given.has("light")) localStorage.setItem("squadbus.theme", "light");
  document.documentElement.dataset.theme = localStorage.getItem("squadbus.theme") ?? "";
  if (given.has("pair")) {
    history.replaceState(null, "", here());
    await logIn(given.get("pair")).catch((failure) => (why = failure.message));
  }
  if (isLoggedIn()) watch(() => app.querySelector("[data-opened]")?.scrollIntoView({ block: "center" }));
  else showLoggedOut(why);
}

addEventListener("click", (event) => {
  const target = event.target.closest("a[href^='/'], button");
  const report = (failure) => toast(failure.message);
  if (!target) return;
  if (target.dataset.action) press(target);
  else if (target.dataset.download) download(target.dataset).catch(report);
  else if (target.id === "logout") logOut().catch(report);
  else if (target.href && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(target.getAttribute("href"), "stay" in target.dataset);
  }
});

addEventListener("submit", (event) => {
  if (event.target.role !== "search") return;
  event.preventDefault();
  go(`/search?${new URLSearchParams(new FormData(event.target))}`, true);
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, dialog")) return;
  event.preventDefault();
  go("/search");
});

// Nothing moves under a finger or a button that is on its way down.
addEventListener("pointerdown", () => {
  released = new Promise((resolve) => {
    const done = new AbortController();
    const release = () => (done.abort(), setTimeout(resolve));
    for (const name of ["pointerup", "pointercancel"]) addEventListener(name, release, { signal: done.signal });
    setTimeout(release, 2000);
  });
});

addEventListener("popstate", () => here() !== state.address && watch(arrive));
addEventListener("hashchange", () => location.hash.includes("pair=") && start());
addEventListener("acted", () => watch());
addEventListener("loggedout", ({ detail }) => showLoggedOut(detail));
addEventListener("storage", ({ key }) => key === "squadbus.token" && start());
document.addEventListener("visibilitychange", () => watch());
otherTabs.onmessage = ({ data }) => isLoggedIn() && showCount(data);
setInterval(() => document.hidden || fillTimes(document), 15_000);
history.scrollRestoration = "manual";
start();
