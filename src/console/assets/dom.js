// Builds and updates elements. A string always becomes a text node, never markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | ((event: Event) => void)>} Attributes */

const SVG_TAGS = ["svg", "rect", "title"];

/**
 * Creates an element. An attribute whose value is a function becomes a listener for that event.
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
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * Gives `region` these children, and keeps the nodes that did not change, so that a refresh preserves
 * focus, selection and typed text. A kept element also keeps its old listeners. So whatever a listener
 * acts on, such as a job's id, must appear in an attribute of the element or of an ancestor.
 * @param {Element} region
 * @param {Child[]} children
 */
export function show(region, ...children) {
  adoptChildren(region, h("div", {}, ...children));
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function adoptChildren(shown, wanted) {
  const [before, after] = [[...shown.childNodes], [...wanted.childNodes]];
  after.forEach((node, index) => {
    const old = before[index];
    if (!old) shown.appendChild(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) adoptChildren(old, node);
    else old.replaceWith(node);
  });
  for (const old of before.slice(after.length)) old.remove();
}

/**
 * @param {Attributes} attributes
 * @param {(fields: Record<string, string>) => void} submit gets the fields that are not blank
 * @param {Child[]} children
 */
export function form(attributes, submit, ...children) {
  const listener = (/** @type {Event} */ event) => {
    event.preventDefault();
    const entries = [...new FormData(/** @type {HTMLFormElement} */ (event.currentTarget))];
    const fields = entries.map(([name, value]) => [name, String(value).trim()]);
    submit(Object.fromEntries(fields.filter(([, value]) => value)));
  };
  return h("form", { ...attributes, submit: listener }, ...children);
}
