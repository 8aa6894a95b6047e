// Builds and updates the page. Strings only ever become text nodes, so no name can turn into markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | (Leaf | Leaf[])[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/** The `on…` properties set on each element, which `morph` carries over. @type {WeakMap<Node, object>} */
const handlers = new WeakMap();

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] `onclick` and the like take functions; false and null are left out
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {...Child} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes `parent` show `children` while keeping the elements already there, and with them the focus, the
 * selection and a click in progress. Elements are matched by `data-key`, or else by position. A new
 * element may be discarded in favour of the old one, so hold no reference to it.
 * @param {Element} parent
 * @param {...Child} children
 */
export function morph(parent, ...children) {
  morphChildren(parent, toNodes(children));
}

/**
 * Puts exactly these elements in `parent`, in order, moving as few as it can.
 * @param {Element} parent
 * @param {Node[]} nodes
 */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const old of [...parent.childNodes]) if (!wanted.has(old)) old.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      handlers.set(element, { ...handlers.get(element), [name]: value });
    } else if (name.startsWith("aria-") && typeof value === "boolean") {
      element.setAttribute(name, String(value));
    } else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  Object.assign(element, handlers.get(element));
  element.append(...toNodes(children));
  return element;
}

/** @param {Child[]} children @returns {Node[]} */
function toNodes(children) {
  return children
    .flat(3)
    .filter((child) => child !== false && child != null && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @param {Element} parent @param {Node[]} fresh */
function morphChildren(parent, fresh) {
  const present = [...parent.childNodes];
  const keyed = new Map(present.map((node) => [keyOf(node), node]));
  const unkeyed = present.filter((node) => keyOf(node) === null);
  const merged = fresh.map((node) => {
    const key = keyOf(node);
    const old = key === null ? unkeyed.shift() : keyed.get(key);
    if (old?.nodeName !== node.nodeName) return node;
    if (old instanceof Element && node instanceof Element) morphElement(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return old;
  });
  arrange(parent, merged);
}

/** @param {Element} old @param {Element} fresh */
function morphElement(old, fresh) {
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of Object.keys(handlers.get(old) ?? {})) Reflect.set(old, name, null);
  handlers.set(old, handlers.get(fresh) ?? {});
  Object.assign(old, handlers.get(fresh));

  const chosen = fresh instanceof HTMLSelectElement ? fresh.value : "";
  morphChildren(old, [...fresh.childNodes]);
  if (old instanceof HTMLSelectElement && old.value !== chosen) old.value = chosen;
  if (old instanceof HTMLInputElement) {
    old.checked = old.defaultChecked;
    if (old !== document.activeElement && old.type !== "checkbox") old.value = old.defaultValue;
  }
}
