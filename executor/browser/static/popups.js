// What opens when a field is clicked or typed into: a list of options, or a calendar.

let seenBefore = new WeakSet();
const OPTION = "[role=option], [role=menuitem], [role=menuitemradio], [role=menuitemcheckbox], [role=treeitem]";
const NO_OPTION =
  /^(no (options|results|matches|choices|data|items)|nothing found|loading|searching|type to|start typing)\b/i;

const rememberPage = () => {
  seenBefore = new WeakSet(within(document).filter(shown));
};

const options = (number) => {
  const node = element(number);
  const nodes = within(document).filter(shown);
  const lists = [node, document.activeElement].flatMap((one) =>
    one ? [...referredTo(one, "aria-controls"), ...referredTo(one, "aria-owns")] : [],
  );
  const isOffered = (one) => !seenBefore.has(one) || lists.some((list) => list.contains(one));
  let found = nodes.filter((one) => one.matches(OPTION) && isOffered(one));
  const hasRoles = found.length > 0;
  if (!hasRoles && node) {
    // A list without roles: rows of text that have appeared right above or below the field.
    const field = node.getBoundingClientRect();
    const isRow = (one) => {
      const box = one.getBoundingClientRect();
      const isBeside =
        box.left < field.right + 50 && box.right > field.left - 50 && Math.abs(box.top - field.top) < 5000;
      return (
        isBeside &&
        (one.matches("li") ||
          getComputedStyle(one).cursor === "pointer" ||
          /option|item|suggest|result/i.test(classes(one)))
      );
    };
    const isBlock = (one) => getComputedStyle(one).display !== "inline" && tidy(one.innerText);
    const isFree = (one) =>
      !one.closest("label, [role=alert], [aria-live], [class*=error i]") && !one.querySelector(TEXT_INPUT);
    const rows = nodes.filter((one) => !seenBefore.has(one) && isBlock(one) && isRow(one) && isFree(one));
    found = rows.filter((row) => !rows.some((other) => other !== row && row.contains(other)));
  }
  return found
    .filter((one) => !isDisabled(one))
    .map((one) => ({
      label: tidy(one.innerText) || tidy(one.getAttribute("aria-label")),
      element: numberOf(one),
      selected: one.matches("[aria-selected=true], [aria-checked=true]"),
    }))
    .filter(({ label }) => label && !NO_OPTION.test(label));
};

const focused = (root = document) =>
  root.activeElement?.shadowRoot ? focused(root.activeElement.shadowRoot) : root.activeElement;
// The focus must be in the combobox, or in a search box that it has opened, and not in the field before it.
const canSearch = (number) => {
  const input = focused();
  const isOwn = element(number)?.contains(input) || !seenBefore.has(input);
  return !!input?.matches("input") && isOwn && !input.readOnly && input.inputMode !== "none";
};
const searchText = () => focused()?.value;

// A long list draws only the rows in view. Returns whether there was more to scroll to.
const scrollOptions = (number) => {
  const list = ancestors(element(number), 5).find(
    (up) => up.scrollHeight > up.clientHeight + 5 && /auto|scroll|hidden/.test(getComputedStyle(up).overflowY),
  );
  const before = list?.scrollTop;
  list?.scrollBy({ top: list.clientHeight, behavior: "instant" });
  return list?.scrollTop !== before;
};

const dayOf = (cell) => {
  if (!/^\d{1,2}$/.test(tidy(cell.textContent)) || /outside|prevMonth|nextMonth|other-month/i.test(classes(cell)))
    return null;
  const { timestamp, date, day, year, month } = cell.dataset;
  if (timestamp) return new Date(+timestamp);
  if (year && month) return new Date(year, month, tidy(cell.textContent));
  const text = [date, day, cell.getAttribute("aria-label"), cell.title].find((one) => /\d{4}/.test(one ?? "")) ?? "";
  const found = /\d{4}-\d\d-\d\d|\p{L}+ \d{1,2},? \d{4}|\d{1,2} \p{L}+,? \d{4}/u.exec(
    text.replace(/(\d)(st|nd|rd|th)\b/, "$1"),
  );
  const parsed = found && new Date(found[0].includes("-") ? `${found[0]}T00:00` : found[0]);
  return parsed && !isNaN(parsed) ? parsed : null;
};

// Turns the pages of an open calendar. Returns the number of the day's cell, or null.
const findDay = async (iso) => {
  const wanted = new Date(`${iso}T00:00`);
  const days = () =>
    within(document)
      .map((cell) => [cell, cell.childElementCount < 3 && dayOf(cell)])
      .filter(([cell, day]) => day && shown(cell));
  for (let turns = 0, stuck = 0, last; turns < 1500 && stuck < 20; turns++) {
    const cells = days();
    if (!cells.length) return null;
    const found = cells.findLast(([, day]) => day.toDateString() === wanted.toDateString());
    if (found) return numberOf(found[0]);
    const [cell, middle] = cells[cells.length >> 1];
    stuck = +middle === last ? stuck + 1 : 0;
    last = +middle;
    const direction = middle < wanted ? /next/i : /prev/i;
    const isArrow = (one) => {
      const name = `${one.getAttribute("aria-label")} ${one.title} ${classes(one)}`;
      return direction.test(name) && !/year|day/i.test(name.replace(/rdp|daypicker/gi, "")) && shown(one);
    };
    if (!stuck)
      ancestors(cell, 10)
        .map((up) => [...up.querySelectorAll("button, a, span")].find(isArrow))
        .find(Boolean)
        ?.click();
    await sleep(stuck ? 50 : 0);
  }
  return null;
};

const fileButton = (node) =>
  node.matches("input") ? (shown(node) ? null : labelsOf(node).find(shown)) : (node.querySelector("a, button") ?? node);

const dropFile = (zone, { name, type, base64 }) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(base64), (char) => char.charCodeAt(0))], name, { type }));
  for (const event of ["dragenter", "dragover", "drop"]) {
    zone.dispatchEvent(new DragEvent(event, { dataTransfer, bubbles: true, cancelable: true }));
  }
};

// Whether a click in the middle of the element lands on it, or on another part of its widget.
const isReachable = (node) => {
  const box = node.getBoundingClientRect();
  const top = shown(node) && node.getRootNode().elementFromPoint(box.left + box.width / 2, box.top + box.height / 2);
  const isFace =
    node.matches("input") && ancestors(node, 2).some((up) => up.offsetHeight < 70 && up.contains(top || null));
  return !!top && (node.contains(top) || isFace);
};

const clickUnseen = (node) => {
  const click = { bubbles: true, cancelable: true, composed: true, pointerType: "mouse" };
  for (const type of ["pointerdown", "mousedown", "pointerup", "mouseup"])
    node.dispatchEvent(new PointerEvent(type, click));
  node.click();
};

window[Symbol.for("squadbus")] = {
  element,
  isReachable,
  clickUnseen,
  isQuiet,
  surveyAsJson,
  captionOf,
  rememberPage,
  options,
  canSearch,
  searchText,
  scrollOptions,
  findDay,
  fileButton,
  dropFile,
};
