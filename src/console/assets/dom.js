// Builds and updates elements. A string always becomes a text node, never markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | ((event: Event) => void)>} Attributes */

const SVG_TAGS = ["svg", "rect", "title"];
/** The attributes that may have a function as their value. */
const HANDLERS = /** @type {const} */ (["onclick", "onchange", "onkeydown", "onsubmit"]);
/** Attributes that give only a control's first state, which its property of the same name then overrides. */
const CONTROL_STATE = ["value", "checked", "selected"];

/**
 * Creates an element. A child that is left out becomes empty text, so that its siblings keep their positions.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== false) element.setAttribute(name, String(value));
  }
  element.append(...children.map((child) => child || ""));
  return element;
}

/**
 * Gives `region` these children by editing the nodes that it has, so that a refresh preserves focus,
 * selection and typed text. Siblings are matched by `data-key`, or else by position.
 * @param {Element} region
 * @param {Child[]} children
 */
export function show(region, ...children) {
  patchChildren(region, h("div", {}, ...children));
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function patchChildren(shown, wanted) {
  const byKey = (/** @type {Node} */ parent) =>
    new Map([...parent.childNodes].map((node, index) => [`${node.nodeName} ${keyOf(node) ?? index}`, node]));
  const [before, after] = [byKey(shown), byKey(wanted)];
  // Removals come first, since moving a node past one would cost it the focus.
  for (const [key, old] of before) if (!after.has(key)) old.remove();
  let next = shown.firstChild;
  for (const [key, node] of after) {
    const old = before.get(key);
    if (old) patch(old, node);
    if (old && old === next) next = old.nextSibling;
    else shown.insertBefore(old ?? node, next);
  }
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function patch(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
    // Setting a control to what it shows already would move its caret.
    const state = name === "value" ? (value ?? "") : value !== null;
    if (CONTROL_STATE.includes(name) && Reflect.get(shown, name) !== state) Reflect.set(shown, name, state);
  }
  for (const name of HANDLERS) Reflect.set(shown, name, Reflect.get(wanted, name));
  patchChildren(shown, wanted);
}

/**
 * A button that acts once for a double click or a key held down. By the second time it may have become its
 * opposite, as Pause becomes Resume.
 * @param {Attributes} attributes
 * @param {() => void} press
 * @param {string} label
 */
export function button(attributes, press, label) {
  const onclick = (/** @type {Event} */ event) => /** @type {MouseEvent} */ (event).detail > 1 || press();
  const onkeydown = (/** @type {Event} */ event) => {
    const { repeat, key } = /** @type {KeyboardEvent} */ (event);
    if (repeat && key === "Enter") event.preventDefault();
  };
  return h("button", { type: "button", ...attributes, onclick, onkeydown }, label);
}

/**
 * @param {Attributes} attributes
 * @param {(fields: Record<string, string>) => void} submit gets the fields that are not blank
 * @param {Child[]} children
 */
export function form(attributes, submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const entries = [...new FormData(/** @type {HTMLFormElement} */ (event.currentTarget))];
    const fields = entries.map(([name, value]) => [name, String(value).trim()]);
    submit(Object.fromEntries(fields.filter(([, value]) => value)));
  };
  return h("form", { ...attributes, onsubmit }, ...children);
}
