// What a person sees of the page. The scripts of this folder are joined, and run in each frame before its own.

const within = (root) =>
  [...root.querySelectorAll("*")].flatMap((node) => (node.shadowRoot ? [node, ...within(node.shadowRoot)] : [node]));
const parentOf = (node) => node.parentElement ?? node.getRootNode().host ?? null;
const ancestors = (node, most = Infinity) => {
  const found = [];
  for (let up = parentOf(node); up && up !== document.documentElement && found.length < most; up = parentOf(up))
    found.push(up);
  return found;
};
const closest = (node, selector) => [node, ...ancestors(node)].find((one) => one.matches(selector));
const tidy = (text, most = 300) =>
  (text ?? "")
    .replace(/[\s\u200b-\u200f\u2066-\u2069]+/g, " ")
    .trim()
    .slice(0, most);
const classes = (node) => node.getAttribute("class") ?? "";
const rendered = (node) => node.checkVisibility({ visibilityProperty: true });

// Text for screen readers, traps for robots and the inputs behind styled widgets are rendered, but out of sight.
const shown = (node) => {
  if (!rendered(node)) return false;
  const box = node.getBoundingClientRect();
  return box.width > 1 && box.height > 1 && box.right + scrollX > 0;
};

const isOutOfSight = (node) => getComputedStyle(node).display !== "contents" && !shown(node);

const textOf = (root, skips = () => false) => {
  const read = (node) => {
    if (node.nodeType === Node.TEXT_NODE) return node.data;
    if (node.nodeType !== Node.ELEMENT_NODE || node.matches("select, textarea, script, style, svg")) return "";
    const { display, visibility } = getComputedStyle(node);
    if (node !== root && (display === "none" || visibility === "hidden" || skips(node))) return "";
    const children = node.matches("slot") ? node.assignedNodes({ flatten: true }) : node.childNodes;
    const text = [...children].map(read).join("");
    return display === "inline" && text ? text : ` ${text} `;
  };
  return read(root);
};

const referredTo = (node, attribute) =>
  (node.getAttribute(attribute) ?? "")
    .split(/\s+/)
    .map((id) => node.getRootNode().getElementById(id))
    .filter(Boolean);

// The worker refers to elements by number.
const numbers = new WeakMap();
const elements = [];
const numberOf = (node) => {
  if (!numbers.has(node)) numbers.set(node, elements.push(new WeakRef(node)) - 1);
  return numbers.get(node);
};
const element = (number) => elements[number]?.deref();

// A type-ahead asks its server after a delay. Counting the page's short timers tells when it has had its say.
const LONGEST_DELAY = 1000;
const [startTimer, stopTimer] = [setTimeout.bind(window), clearTimeout.bind(window)];
const sleep = (milliseconds) => new Promise((resolve) => startTimer(resolve, milliseconds));
const timers = new Set();
let timerDepth = 0;
window.setTimeout = (callback, delay, ...rest) => {
  if (typeof callback !== "function") return startTimer(callback, delay, ...rest);
  const depth = timerDepth + 1;
  const id = startTimer(() => {
    timers.delete(id);
    timerDepth = depth;
    try {
      callback.apply(window, rest);
    } finally {
      timerDepth = 0;
    }
  }, delay);
  if (depth <= 3 && !(delay > LONGEST_DELAY)) timers.add(id); // A longer chain is a clock or a poll.
  return id;
};
window.clearTimeout = (id) => {
  timers.delete(id);
  stopTimer(id);
};

const isQuiet = async () => {
  let changed = false;
  const observer = new MutationObserver(() => (changed = true));
  observer.observe(document, { childList: true, subtree: true });
  const waited = timers.size;
  await sleep(40);
  observer.disconnect();
  const isBrief = (animation) =>
    animation.playState === "running" && animation.effect.getComputedTiming().endTime <= 500;
  return !changed && !waited && !timers.size && !document.getAnimations().some(isBrief);
};
