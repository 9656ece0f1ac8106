// Bringing the document up to date. Whatever has not changed is left alone, and with it focus, selection and typing.

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
let clockOffset = 0; // the hub's clock less ours

export function setClock(now) {
  clockOffset = now - Date.now();
}

export function draw(target, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  fillTimes(template.content);
  updateChildren(target, template.content);
}

export function fillTimes(root) {
  for (const element of root.querySelectorAll("time")) {
    const date = new Date(Number(element.dataset.ago ?? element.dataset.at));
    if (Number.isNaN(date.getTime())) continue;
    const isToday = date.toDateString() === new Date().toDateString();
    const text = element.dataset.ago ? ago(date) : (isToday ? timeOfDay : dayAndTime).format(date);
    if (element.textContent !== text) element.textContent = text;
    element.dateTime = date.toISOString();
  }
}

let toastTimer;

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), 5000);
}

function ago(date) {
  const seconds = (Date.now() + clockOffset - date) / 1000;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? [];
  return unit ? relative.format(-Math.floor(seconds / size), unit) : "just now";
}

// An element with `data-key` stands for one item, and is never reused for another.
// One with `data-keep` belongs to the reader once it is drawn.
const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""} ${node.dataset?.keep ?? "-"}`;

function updateChildren(parent, wanted) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    const key = keyOf(node);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(node);
  }
  const pairs = [...wanted.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const [old, node] of pairs) {
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? node, next);
    if (old) update(old, node);
  }
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

function update(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
  } else if (!node.hasAttribute("data-keep") && !node.isEqualNode(wanted)) {
    for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
      const value = wanted.getAttribute(name);
      if (name === "open" || value === node.getAttribute(name)) continue;
      if (value === null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
    updateChildren(node, wanted);
  }
}
