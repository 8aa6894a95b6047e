// A page's view state: all that its reader has chosen. It is the address's query, and so what a link shares
// and a saved view stores.

import { query } from "./address.js";

/**
 * A field's default gives its type, and is left out of the address.
 * @typedef {Record<string, string | number | boolean | null | string[]>} Fields
 */

export const NO_NUMBER = /** @type {number | null} */ (null);
export const NO_ITEMS = /** @type {string[]} */ ([]);

/** @template {Fields} State */
export class ViewState {
  /** Replaced at each change, and never changed in place. @type {Readonly<State>} */
  now;
  #defaults;
  #render;

  /** @param {State} defaults @param {() => void} render called after each change */
  constructor(defaults, render) {
    this.#defaults = defaults;
    this.#render = render;
    this.now = this.#read();
  }

  /** @param {Partial<State>} changes */
  set(changes) {
    const written = Object.entries(changes).map(([name, value]) => [
      name,
      value === this.#defaults[name] ? null : value,
    ]);
    query.set(Object.fromEntries(written));
    this.now = this.#read();
    this.#render();
  }

  /** @returns {State} */
  #read() {
    const fields = Object.entries(this.#defaults).map(([name, usual]) => [name, readField(name, usual)]);
    return Object.fromEntries(fields);
  }
}

/** @param {string} name @param {Fields[string]} usual */
function readField(name, usual) {
  if (Array.isArray(usual)) return [...new Set(query.all(name))];
  if (typeof usual === "boolean") return query.get(name) === "true";
  if (typeof usual === "string") return query.get(name) || usual;
  return query.number(name) ?? usual;
}
