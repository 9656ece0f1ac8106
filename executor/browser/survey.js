// Describes one frame's fields and buttons. `elements` holds the nodes that the description refers to by index.
() => {
  const within = (root) =>
    [...root.querySelectorAll("*")].flatMap((node) => (node.shadowRoot ? [node, ...within(node.shadowRoot)] : [node]));
  const nodes = within(document);
  const elements = [];
  const keep = (node) => elements.push(node) - 1;
  const tidy = (text) => (text ?? "").replace(/\s+/g, " ").trim().slice(0, 300);
  const shown = (node) => node.checkVisibility({ visibilityProperty: true });
  // Styled check boxes and file pickers hide the input and show its label.
  const usable = (node) =>
    !node.matches(":disabled") &&
    (shown(node) || (["checkbox", "radio", "file"].includes(node.type) && [...node.labels].some(shown)));

  const ownText = (label) => {
    const copy = label.cloneNode(true);
    copy.querySelectorAll("select, textarea, script, style").forEach((control) => control.remove());
    return copy.textContent;
  };
  const ariaLabel = (node) => {
    const ids = (node.getAttribute("aria-labelledby") ?? "").split(/\s+/);
    const named = ids.map((id) => node.getRootNode().getElementById(id)?.textContent ?? "").join(" ");
    return tidy(named) || tidy(node.getAttribute("aria-label"));
  };
  const labelOf = (node) =>
    ariaLabel(node) || tidy([...node.labels].map(ownText).join(" ")) || tidy(node.placeholder || node.title || node.name);
  const groupOf = (node) => {
    const group = node.closest("fieldset, [role=radiogroup], [role=group]");
    return group ? ariaLabel(group) || tidy(group.querySelector("legend")?.textContent) : "";
  };

  const fields = [];
  const buttons = [];
  const radioGroups = new Map();
  for (const node of nodes) {
    if (node.matches("button, [role=button], input:is([type=submit], [type=button], [type=image])")) {
      const label = ariaLabel(node) || tidy(node.innerText || node.value || node.alt);
      const submits = ["submit", "image"].includes(node.type) && !!node.form;
      if (shown(node)) buttons.push({ element: keep(node), label, submits, enabled: !node.matches(":disabled") });
      continue;
    }
    if (!node.matches("input:not([type=hidden], [type=reset]), select, textarea") || !usable(node)) continue;
    const field = {
      element: keep(node),
      kind: "text",
      label: labelOf(node),
      group: groupOf(node),
      name: node.name,
      required: node.required || node.getAttribute("aria-required") === "true",
      editable: !node.readOnly,
      value: node.value,
      longest: node.maxLength ?? -1,
      complaint: node.validationMessage,
      options: [],
    };
    if (node.type === "radio") {
      if (!radioGroups.has(node.name)) {
        radioGroups.set(node.name, { ...field, kind: "radio", label: field.group || node.name, group: "", value: "" });
        fields.push(radioGroups.get(node.name));
      }
      const group = radioGroups.get(node.name);
      group.options.push({ label: field.label, element: field.element });
      if (node.checked) group.value = field.label;
      continue;
    }
    if (node.matches("select")) {
      const choices = [...node.options].filter((option) => option.value && !option.disabled);
      field.kind = "select";
      field.options = choices.map((option) => ({ label: tidy(option.label), element: option.index }));
      field.value = choices.filter((option) => option.selected).map((option) => tidy(option.label)).join(", ");
    } else if (node.type === "checkbox") {
      Object.assign(field, { kind: "checkbox", value: node.checked ? "yes" : "" });
    } else if (node.type === "file") {
      Object.assign(field, { kind: "file", value: node.files[0]?.name ?? "" });
    } else if (node.type === "password") {
      Object.assign(field, { kind: "password", value: "" });
    }
    fields.push(field);
  }

  const occurrences = new Map();
  for (const field of fields) {
    const key = JSON.stringify([field.name, field.group, field.label]);
    field.occurrence = (occurrences.get(key) ?? 0) + 1;
    occurrences.set(key, field.occurrence);
  }

  const challenge = `.g-recaptcha:not([data-size=invisible], button), .h-captcha, .cf-turnstile,
    iframe[src*=captcha i]:not([src*="size=invisible"]), iframe[title*=captcha i]:not([src*="size=invisible"]),
    img[alt*=captcha i], input[name*=captcha i]`;
  const captcha = nodes.some((node) => node.matches(challenge) && shown(node));
  const text = (document.body?.innerText ?? "").slice(0, 5000);
  return { elements, survey: { fields, buttons, captcha, text } };
}
