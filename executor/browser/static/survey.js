// Describes one frame's fields and buttons, by their roles, their accessible names and the text around them.

const BUTTON = "button, [role=button], [role=tab], summary, a, input:is([type=submit], [type=button], [type=image])";
const TEXT_INPUT = "input:not([type=hidden], [type=reset], [type=submit], [type=button], [type=image]), textarea";
const EDITOR = "[contenteditable]:not([contenteditable=false])";
const COMBOBOX = `[role=combobox], [aria-haspopup=listbox], input:is([aria-autocomplete=list], [aria-autocomplete=both])`;
const DIALOG = "dialog, [role=dialog], [role=alertdialog]";
const HEADING = "h1, h2, h3, h4, h5, h6, [role=heading]";
const CAPTCHA = `.g-recaptcha:not([data-size=invisible], button), .h-captcha, .cf-turnstile,
  iframe[src*=captcha i]:not([src*="size=invisible"]), iframe[title*=captcha i]:not([src*="size=invisible"]),
  img[alt*=captcha i], input[name*=captcha i]`;
const DROP_HINT = /\b(drag|drop)\b.*\b(files?|here|browse|upload|attach)\b/i;
const PICK_FILE = /^(attach|upload|browse|(choose|select|add) (a )?files?)\b/i;
const PLACEHOLDER = /^[-\s]*((please )?(select|choose|pick)\b.*|search\b.*)?$/i;

const isOn = (node) =>
  node.matches("input")
    ? node.checked && !node.indeterminate
    : node.matches("[aria-checked=true], [aria-pressed=true], [aria-selected=true], [data-state=on]") ||
      (!node.matches("[aria-checked], [aria-pressed], [aria-selected]") &&
        /(^|[\s_-])(active|selected|checked)($|[\s_-])/i.test(classes(node)));
const isDisabled = (node) => node.matches(":disabled, [aria-disabled=true]");
const ownText = (node) => tidy([...node.childNodes].map((one) => one.data ?? "").join(" "));
const labelsOf = (node) => [...(node.labels ?? [])];

// Buttons in a row that work as one choice.
const isToggle = (node) => {
  if (!node.matches("button, [role=button]") || node.closest("[role=toolbar]")) return false;
  const row = [...(node.parentElement?.children ?? [])].filter((one) => one.matches("button, [role=button]"));
  const texts = row.map((one) => tidy(one.textContent).toLowerCase());
  return (
    (row.length > 1 && texts.every(Boolean) && row.every((one) => one.matches("[aria-pressed]"))) ||
    texts.join() === "yes,no"
  );
};

const kindOf = (node) => {
  if (node.matches("input[type=file]"))
    return rendered(node) || ancestors(node, 2).some(shown) || labelsOf(node).some(shown) ? "file" : null;
  if (node.matches("input:is([type=radio], [type=checkbox])")) {
    const isCopy =
      node.matches("[aria-hidden=true]") || node.parentElement?.closest("[role=radio], [role=checkbox], [role=switch]");
    return !isCopy && [node, ...labelsOf(node)].some(shown) ? node.type : null;
  }
  if (node.matches("[role=radio]")) return shown(node) ? "radio" : null;
  if (node.matches("[role=checkbox], [role=switch]")) return shown(node) ? "checkbox" : null;
  if (node.matches("select")) return shown(node) && !node.matches("[aria-hidden=true]") ? "select" : null;
  if (node.matches(COMBOBOX) && !node.matches("input:is([aria-haspopup=dialog], [aria-haspopup=grid], [list])")) {
    const isOpener = !node.matches("input") && node.parentElement?.querySelector("input[role=combobox]");
    return rendered(node) && !isOpener && [node, parentOf(node)].some(shown) ? "combobox" : null;
  }
  if (node.matches("[role=spinbutton]:not(input)")) return shown(node) ? "segment" : null;
  if (node.matches("[role=slider]:not(input)")) return shown(node) ? "slider" : null;
  if (node.matches(TEXT_INPUT)) {
    const isCopy =
      node.matches("[aria-hidden=true]") ||
      (node.tabIndex < 0 && getComputedStyle(node).opacity === "0" && node.type !== "range");
    if (isCopy || !(shown(node) || (node.type === "range" && rendered(node)))) return null;
    return node.type === "password" ? "password" : "text";
  }
  if (node.matches(EDITOR)) return shown(node) && !node.querySelector("[role=spinbutton]") ? "text" : null;
  if (isToggle(node)) return shown(node) ? "radio" : null;
  if (node.matches("button[aria-haspopup=dialog]") && /\bdate\b|^\W*\w+\W+\w+\W+\d{4}$/i.test(node.textContent))
    return shown(node) ? "calendar" : null;
  const isMenu = node.matches("div, span") && /(^|[\s_-])(select|dropdown)($|[\s_-])/i.test(classes(node));
  const isBare = () =>
    !node.querySelector(`${COMBOBOX}, ${TEXT_INPUT}, a`) && !node.closest("label, a, button, nav, [role=listbox]");
  const isClicked = () =>
    [node, node.firstElementChild].some((one) => one && getComputedStyle(one).cursor === "pointer");
  const isOrnament = () =>
    ancestors(node, 5).some((up) => /select|dropdown/i.test(classes(up)) && up.querySelector(COMBOBOX));
  return isMenu && !isOrnament() && shown(node) && isBare() && isClicked() ? "combobox" : null;
};

// Each control, with the nodes that make it up: the buttons of a radio group, or the parts of a date.
const findControls = (nodes) => {
  const controls = [];
  const groups = new Map();
  const taken = new Set();
  for (const node of nodes) {
    const kind = kindOf(node);
    if (!kind || ancestors(node).some((up) => taken.has(up) || up.matches("[role=toolbar], .ql-toolbar"))) continue;
    taken.add(node);
    let key = node;
    if (kind === "segment") key = node.closest("[role=group]") ?? node.parentElement;
    if (kind === "radio") {
      const sharing = () =>
        ancestors(node).find((up) => up.querySelectorAll("[role=radio], [type=radio], button").length > 1);
      const group = node.closest("[role=radiogroup]");
      const name = node.matches("input") && node.name;
      // The rows of a matrix share one group.
      const isRow =
        name && (!group || [...group.querySelectorAll("input")].some((one) => one !== node && one.name === name));
      key = isRow ? `${node.form && numberOf(node.form)} ${name}` : (group ?? sharing());
    }
    if (!groups.has(key)) controls.push(groups.set(key, { kind, node, members: [] }).get(key));
    groups.get(key).members.push(node);
  }
  // A drop zone may make its input only when it is clicked.
  const files = controls.filter(({ kind }) => kind === "file").map(({ node }) => node);
  const others = controls.filter(({ kind }) => kind !== "file").map(({ node }) => node);
  for (const node of nodes) {
    const isZone = DROP_HINT.test(ownText(node)) || (node.matches(BUTTON) && PICK_FILE.test(tidy(node.textContent)));
    if (!isZone || !shown(node) || closest(node, EDITOR)) continue;
    const around = [node, ...ancestors(node, 5)].filter((up) => !others.some((other) => up.contains(other)));
    const isServed = (file) => around.slice(0, file.matches("input") ? 6 : 2).some((up) => up.contains(file));
    if (files.some((file) => isServed(file) || labelsOf(file).some((label) => label.contains(node)))) continue;
    files.push(node);
    controls.push({ kind: "file", node, members: [node] });
  }
  const order = new Map(nodes.map((node, index) => [node, index]));
  return controls.sort((one, other) => order.get(one.node) - order.get(other.node));
};

// The frame that is drawn around a combobox, in which it shows what was chosen.
const frameOf = (node, isOwn) => {
  const isFrame = (one) => {
    const style = getComputedStyle(one);
    const isDrawn = parseFloat(style.borderBottomWidth) > 0 || style.boxShadow !== "none";
    return isDrawn || /((^|[\s_-])(control|selector)|InputBase-root)($|\s)/.test(classes(one));
  };
  if (!node.matches("input")) return node;
  const isInside = (one) => isOwn(one) && !one.querySelector("label") && one.offsetHeight < 150;
  const farther = ancestors(node, 6).filter((one) => /control|selector/.test(classes(one)));
  return [node, ...[...ancestors(node, 4), ...farther].filter(isInside)].find(isFrame) ?? node;
};

const chosenIn = (frame, node) => {
  const isDecoration = (one) =>
    one.matches("button, label, legend, [aria-live], [role=log], [data-placeholder], [role=listbox][aria-expanded]") ||
    /placeholder/i.test(`${classes(one)} ${one.id}`) ||
    isOutOfSight(one);
  const text = frame.matches("input, [data-placeholder]")
    ? ""
    : tidy(textOf(frame, isDecoration), 2000).replace(/[▾▼⌄×✕]/g, "");
  const typed = (node.matches("input") ? node : node.querySelector("input:not([type=hidden])"))?.value;
  return tidy(`${PLACEHOLDER.test(text) ? "" : text} ${typed ?? ""}`, 2000);
};

const survey = () => {
  const nodes = within(document);
  const controls = findControls(nodes);
  const owners = new Map();
  for (const control of controls) {
    for (const up of control.members.flatMap((member) => [member, ...ancestors(member)])) {
      owners.set(up, (owners.get(up) ?? new Set()).add(control));
    }
  }
  const headings = new Map();
  let heading = "";
  for (const node of nodes) {
    if (node.matches(HEADING) && shown(node)) heading = tidy(node.innerText);
    if (owners.has(node)) headings.set(node, heading);
  }

  const frames = new Map(
    controls
      .filter(({ kind }) => kind === "combobox")
      .map((control) => [control, frameOf(control.node, (one) => owners.get(one).size === 1)]),
  );
  const faces = new Set(frames.values());
  const isPart = (one) => faces.has(one) || (owners.has(one) && one.matches(EDITOR));
  const labelText = (label) => {
    const star = ["::before", "::after"].some((side) => getComputedStyle(label, side).content.includes("*"));
    const inSight = tidy(textOf(label, (one) => isPart(one) || isOutOfSight(one)));
    return (/\p{L}/u.test(inSight) ? inSight : tidy(textOf(label, isPart))) + (star ? " *" : "");
  };
  const accessibleNames = (node) => [
    referredTo(node, "aria-labelledby")
      .filter((one) => one !== node && !node.contains(one))
      .map(labelText)
      .join(" "),
    labelsOf(node).map(labelText).join(" "),
    node.getAttribute("aria-label"),
  ];
  // The texts that stand before a control, up to the control before it. What is marked up as a label comes first.
  const captions = (start, isOwn) => {
    const found = [];
    for (const level of [start, ...ancestors(start, 7)]) {
      if (level !== start && (!isOwn(level) || level.matches("form, body"))) break;
      for (let before = level.previousSibling; before && found.length < 4; before = before.previousSibling) {
        const isElement = before.nodeType === Node.ELEMENT_NODE;
        if (owners.has(before) || (isElement && before.control && !isOwn(before.control) && owners.has(before.control)))
          break;
        if (
          isElement
            ? !shown(before) || before.matches(`${BUTTON}, [role=toolbar], [class*=toolbar], h1`)
            : before.nodeType !== Node.TEXT_NODE
        )
          continue;
        if (isElement && owners.has(before.control) && before.control.matches("[type=radio]")) continue; // It names an option.
        const marked =
          isElement && (before.matches(`label, legend`) ? before : before.querySelector(`label, legend, ${HEADING}`));
        const text = isElement ? labelText(marked || before) : tidy(before.data);
        if (/\p{L}/u.test(text)) found.push({ text, isMarked: !!marked });
        if (marked) break;
      }
      if (found.some(({ isMarked }) => isMarked)) break;
    }
    return [...found.filter((one) => one.isMarked), ...found.filter((one) => !one.isMarked)].map((one) => one.text);
  };
  const groupName = (node) => {
    const group = closest(node, "fieldset, [role=radiogroup], [role=group]");
    const legend = group?.querySelector(":scope > legend");
    return group
      ? (accessibleNames(group)
          .map((name) => tidy(name))
          .find(Boolean) ?? (legend ? labelText(legend) : ""))
      : "";
  };
  const optionName = (node) => {
    const cell = node.matches("[type=radio]") && node.closest("td");
    const column =
      cell &&
      cell.querySelectorAll("input").length === 1 &&
      cell.closest("table").tHead?.rows[0]?.cells[cell.cellIndex];
    if (column && tidy(column.innerText) && !tidy(cell.innerText)) return tidy(column.innerText);
    const beside = node.nextSibling?.nodeType === Node.TEXT_NODE && tidy(node.nextSibling.data);
    const names = [
      ...accessibleNames(node),
      textOf(node),
      beside || "",
      node.nextElementSibling?.innerText,
      node.parentElement?.innerText,
    ];
    return names.map((name) => tidy(name)).find(Boolean) ?? node.value ?? "";
  };

  const isFloating = (node) => node.matches(DIALOG) || ["fixed", "sticky"].includes(getComputedStyle(node).position);
  const notices = new Map();
  const isCookieNotice = (node) => {
    if (!notices.has(node)) {
      const asksForMore = [...(owners.get(node) ?? [])].some(({ kind }) => !["checkbox", "radio"].includes(kind));
      const isNamed = /cookie|onetrust|didomi/i.test(`${node.id} ${classes(node)}`) && !node.matches("body");
      notices.set(
        node,
        !asksForMore &&
          (isNamed || (isFloating(node) && !node.querySelector("main, h1"))) &&
          /cookie/i.test(node.textContent),
      );
    }
    return notices.get(node);
  };
  const placeOf = (node) => {
    const form = node.form ?? closest(node, `form, ${DIALOG}`);
    const margin = closest(
      node,
      "footer, header, nav, search, [role=search], [role=contentinfo], [role=banner], [role=navigation]",
    );
    const isMargin = margin && !ancestors(margin).some((up) => up.matches(`form, main, article, ${DIALOG}`));
    const dialog = closest(node, DIALOG);
    const zone = ancestors(node).some(isCookieNotice)
      ? "cookies"
      : dialog
        ? "dialog"
        : isMargin || margin?.matches("search, [role=search]")
          ? "margin"
          : "main";
    return { zone, form: form || isMargin ? numberOf(form ?? margin) : -1 };
  };

  const describe = (control) => {
    const { kind, node, members } = control;
    const isOwn = (one) => owners.get(one)?.size === 1 && owners.get(one).has(control);
    const isGroup = kind === "radio" || kind === "segment";
    const common = ancestors(node).find((up) => members.every((member) => up.contains(member))) ?? node;
    const around = [node, ...ancestors(node, 8).filter((up) => isOwn(up) && !up.matches("body"))];
    const frame = frames.get(control) ?? node;
    const first = isGroup ? ([node, ...ancestors(node)].find((up) => parentOf(up) === common) ?? node) : frame;
    const ownGroup = isOwn(closest(node, "fieldset, [role=radiogroup], [role=group]")) ? groupName(node) : "";
    const inner = node.matches("input, select, textarea") ? null : node.querySelector("select, input");
    const outer = node === document.body ? window.frameElement : null;

    const seen = captions(first, isOwn);
    // A phone field has its country beside it, under one label.
    const shared =
      seen.length || node.type !== "tel" ? [] : captions(node.parentElement, (one) => owners.get(one)?.size <= 2);
    const named = isGroup ? [] : [...accessibleNames(node), ...(inner ? accessibleNames(inner).slice(1, 2) : [])];
    let names = [...named, ownGroup, ...seen, ...shared];
    if (kind === "checkbox") names = [optionName(node), ownGroup, ...(named.some(Boolean) ? [] : seen)];
    else if (kind === "file")
      names = [
        ...named.slice(0, 2),
        ownGroup,
        ...seen,
        named[2],
        node.matches("input") ? textOf(around[1] ?? node) : textOf(node),
      ];
    else if (named.slice(0, 2).some((name) => tidy(name))) names = [...named, ownGroup];
    if (outer) names.unshift(window.parent[Symbol.for("squadbus")]?.captionOf(outer));
    names = [
      ...new Set(
        [...names, node.placeholder, node.dataset.placeholder, node.title, node.name].map((name) => tidy(name)),
      ),
    ].filter(Boolean);
    const isVague = (name) =>
      !/\p{L}/u.test(name) ||
      (kind === "file"
        ? DROP_HINT.test(name) || /^(file )?(attach|upload|browse|select|choose)( a)?( file\(?s?\)?)?\W*$/i.test(name)
        : /^(select|search|choose)\W*$|^rich text/i.test(name));
    names = [
      ...names.filter((name) => !isVague(name) && name !== node.name),
      ...names.filter((name) => isVague(name) || name === node.name),
    ];

    const row = kind === "checkbox" ? ancestors(node).find((up) => owners.get(up).size > 1) : null;
    const isList = row && [...owners.get(row)].every((one) => one.kind === "checkbox");
    const listName =
      isList &&
      captions(
        [...row.children].find((child) => owners.has(child)) ?? row,
        (one) => owners.get(one)?.size === owners.get(row).size,
      )[0];
    const marked = (selector) => [...members, ...around].some((one) => one.matches(selector));
    const note = around.at(-1);
    const error = [
      ...referredTo(node, "aria-errormessage"),
      ...note.querySelectorAll("[role=alert], [class*=error i], [class*=invalid-feedback]"),
    ]
      .filter((one) => shown(one) && !owners.has(one) && !one.matches("label, label *"))
      .map((one) => tidy(one.innerText))
      .find(Boolean);
    const field = {
      element: numberOf(node),
      kind,
      names: names.length ? names : [""],
      group:
        (ownGroup
          ? groupName(parentOf(closest(node, "fieldset, [role=radiogroup], [role=group]")))
          : groupName(node)) ||
        listName ||
        "",
      section: headings.get(node),
      name: node.name ?? "",
      type: node.isContentEditable ? "editor" : node.matches("input, textarea") ? node.type : "",
      hint: node.placeholder ?? node.getAttribute("accept") ?? "",
      required:
        marked("[required], [aria-required=true]") ||
        /\*\s*:?$|^\*|\(required\)/i.test(names[0] ?? "") ||
        (kind === "combobox" && !!note.querySelector("[required]")),
      enabled: !members.every(isDisabled),
      typable:
        node.isContentEditable || (node.matches("input, textarea") && !node.readOnly && node.inputMode !== "none"),
      value: "",
      longest: node.maxLength ?? -1,
      complaint:
        node.validity?.valueMissing || (node.validity?.patternMismatch && (node.form?.noValidate ?? true))
          ? ""
          : (node.validationMessage ?? ""),
      flagged: marked("[aria-invalid=true]")
        ? (error ??
          (tidy(
            referredTo(node, "aria-describedby")
              .map((one) => one.innerText)
              .join(" "),
          ) ||
            "The page marks it as invalid."))
        : "",
      options: [],
      ...placeOf(node),
    };
    if (kind === "radio") {
      field.options = members
        .filter((one) => !isDisabled(one))
        .map((one) => ({ label: optionName(one), element: numberOf(one) }));
      field.value = members.filter(isOn).map(optionName).join(", ");
    } else if (kind === "select") {
      const choices = [...node.options].filter(
        (option) => option.value && !option.disabled && (option.index || !PLACEHOLDER.test(tidy(option.label))),
      );
      field.options = choices.map((option) => ({ label: tidy(option.label), element: option.index }));
      field.value = choices
        .filter((option) => option.selected)
        .map((option) => tidy(option.label))
        .join(", ");
    } else if (kind === "segment") {
      field.options = members.map((one) => ({ label: one.dataset.type ?? optionName(one), element: numberOf(one) }));
      field.value = members.some((one) => /\d/.test(one.innerText))
        ? members.map((one) => tidy(one.innerText)).join("/")
        : "";
    } else if (kind === "checkbox") {
      field.value = isOn(node) ? "yes" : node.indeterminate || node.matches("[aria-checked=mixed]") ? "" : "no";
    } else if (kind === "combobox" || kind === "calendar") {
      field.value = chosenIn(frame, node);
      if (names.includes(field.value) || field.value === tidy(names[0]).replace(/\W+$/, "")) field.value = "";
    } else if (kind === "file") {
      field.hint = node.accept ?? "";
      const isZone = /\b(drag|drop)\b/i.test(note.innerText) || node.parentElement.matches("[tabindex]:not(label)");
      field.plain = (shown(node) && getComputedStyle(node).opacity !== "0") || !isZone;
      field.value = [...(node.files ?? [])].map((file) => file.name).join(", ");
    } else if (kind === "slider") {
      field.value = node.getAttribute("aria-valuenow") ?? "";
    } else if (kind === "text") {
      field.value = node.isContentEditable ? node.innerText.trim().replaceAll("\n\n", "\n") : node.value;
      // An empty field may show its mask, or its country's code.
      if (/^[^\p{L}]*__[^\p{L}]*$|^[DMY]{2,4}([-/. ]+[DMY]{2,4}){2}$/u.test(tidy(field.value))) field.value = "";
      if (node.type === "tel" && /^\+\d{0,3}\s*$/.test(field.value)) field.value = "";
      const beside = ancestors(node, 2)
        .filter((up) => owners.get(up).size <= 2)
        .at(-1);
      if (node.type === "tel" && beside)
        field.hint += ` ${textOf(beside)} ${[...beside.querySelectorAll("[title]")].map((one) => one.title)}`.slice(
          0,
          500,
        );
    }
    return field;
  };

  const isPressable = (node) =>
    node.matches(BUTTON) &&
    shown(node) &&
    !node.closest("[role=toolbar], .ql-toolbar") &&
    !ancestors(node).some(isPart);
  const members = new Set(controls.flatMap((control) => control.members));
  const buttons = nodes
    .filter((node) => !members.has(node) && isPressable(node))
    .map((node) => ({
      element: numberOf(node),
      label:
        [node.innerText, node.matches("input") ? node.value || node.alt : "", ...accessibleNames(node)]
          .map((name) => tidy(name))
          .find((name) => /[\p{L}\d]/u.test(name)) ?? "",
      submits: ["submit", "image"].includes(node.type) && !!node.form,
      enabled: !isDisabled(node),
      link: node.matches("a[href]:not([role=button])"),
      ...placeOf(node),
    }));
  const texts = [document.body, ...nodes.flatMap((node) => [...(node.shadowRoot?.children ?? [])])];
  const current = nodes.find((node) => node.matches("[aria-current=step]") && shown(node));
  return {
    fields: controls.map(describe),
    buttons: buttons.filter(({ label }) => label),
    captcha: nodes.some((node) => node.matches(CAPTCHA) && shown(node)),
    text: texts
      .map((node) => (node && !node.matches("style, script") ? node.innerText : ""))
      .join("\n")
      .slice(0, 100_000),
    steps_follow: !!(current?.closest("li") ?? current)?.nextElementSibling,
  };
};

// Playwright takes many times longer over an object than over its text. `this[key]` goes around a page's own
// `toJSON`, and a text that was cut short may end in half a character.
const { stringify } = JSON;
const surveyAsJson = () =>
  stringify(survey(), function (key) {
    return typeof this[key] === "string" ? this[key].toWellFormed() : this[key];
  });

// For an editor that lives in a frame of its own.
const captionOf = (frame) =>
  ancestors(frame, 7)
    .map((up) => up.previousElementSibling)
    .find((one) => one?.matches("label") || one?.matches("textarea"))
    ?.parentElement.querySelector("label")?.innerText;
