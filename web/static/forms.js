// Forms. A draft outlives a reload, and keeps its request id for as long as a try may have arrived.

import { draw, toast } from "./drawing.js";
import { get, post } from "./server.js";

const dialog = document.querySelector("dialog");
const busy = new WeakSet();

const draftName = ({ dataset }) => `squadbus.draft ${dataset.action} ${dataset.path} ${dataset.basis ?? ""}`;
const draftOf = (form) => JSON.parse(sessionStorage.getItem(draftName(form)) ?? "{}");
const fieldsOf = (form) => [...form.querySelectorAll("[name=value]")];

function saveDraft(form, changes) {
  const values = fieldsOf(form).map((field) => field.value);
  sessionStorage.setItem(draftName(form), JSON.stringify({ ...draftOf(form), values, ...changes }));
}

export function restoreDrafts(root) {
  for (const form of root.querySelectorAll("form[data-action]")) {
    const fields = fieldsOf(form);
    draftOf(form).values?.forEach((value, index) => {
      if (fields[index] && fields[index].value !== value) fields[index].value = value;
    });
  }
}

export async function press(button) {
  if (busy.has(button)) return;
  busy.add(button);
  const { path, action, atOnce } = button.dataset;
  try {
    if (atOnce !== undefined) finish(await post("act", { path, action, request_id: crypto.randomUUID() }));
    else open((await get("form", { path, action })).html);
  } catch (failure) {
    toast(failure.message);
  } finally {
    busy.delete(button);
  }
}

function open(html) {
  dialog.replaceChildren();
  draw(dialog, html);
  restoreDrafts(dialog);
  dialog.showModal();
  // Never the button that decides: a key that is still held down must not press it.
  (dialog.querySelector(":invalid:is(input, textarea)") ?? dialog.querySelector("h2")).focus();
}

// After a redaction, what the open form quotes is read again. What was typed, and what it answers, stay.
export async function requoteDialog() {
  const about = dialog.querySelector(".about");
  if (!dialog.open || !about) return;
  const { path, action } = dialog.querySelector("form").dataset;
  const fresh = document.createElement("div");
  draw(fresh, (await get("form", { path, action }).catch(() => ({ html: "" }))).html);
  about.replaceChildren(...(fresh.querySelector(".about")?.childNodes ?? []));
}

async function send(form) {
  if (busy.has(form)) return;
  busy.add(form);
  const problem = form.querySelector(".problem");
  const earlierId = draftOf(form).id;
  saveDraft(form, { id: earlierId ?? crypto.randomUUID() });
  const { id, values } = draftOf(form);
  const { path, action, basis } = form.dataset;
  problem.textContent = "";
  form.classList.add("sending");
  try {
    const outcome = await post("act", { path, action, basis, values, request_id: id });
    sessionStorage.removeItem(draftName(form));
    form.reset();
    form.closest("dialog")?.close();
    finish(outcome);
  } catch (failure) {
    problem.textContent = failure.message;
    if (!form.isConnected) toast(failure.message);
    if (failure.code === "request_id_reused") form.dataset.spent = "";
    if (!failure.isUnknown && !earlierId) saveDraft(form, { id: undefined }); // it would only be refused again
  } finally {
    busy.delete(form);
    form.classList.remove("sending");
  }
}

function finish({ message }) {
  toast(message);
  dispatchEvent(new Event("acted"));
}

dialog.addEventListener("close", () => {
  if (dialog.open) return; // the event comes late, and another form has opened since
  const form = dialog.querySelector("form");
  // A form that was closed on purpose starts afresh, unless the outcome of sending it is still unknown.
  if (form && (!draftOf(form).id || "spent" in form.dataset)) sessionStorage.removeItem(draftName(form));
  dialog.replaceChildren();
});

dialog.addEventListener("click", ({ target }) => {
  if (target.closest("[data-close]")) dialog.close();
});

addEventListener("input", ({ target }) => {
  if (target.form?.dataset.action) saveDraft(target.form);
});

addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.closest("form")?.requestSubmit();
});

addEventListener("submit", (event) => {
  if (!event.target.dataset.action) return;
  event.preventDefault();
  send(event.target);
});
