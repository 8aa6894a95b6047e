// Small helpers for lists and nested settings.

import { formatValue, naturalOrder } from "./format.js";

/**
 * @template Item, Key
 * @param {Iterable<Item>} items @param {(item: Item) => Key} keyOf
 */
export function groupBy(items, keyOf) {
  /** @type {Map<Key, Item[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/**
 * @template Item
 * @param {Item[]} items @param {number} size
 */
export const chunks = (items, size) =>
  Array.from({ length: Math.ceil(items.length / size) }, (_, i) => items.slice(i * size, (i + 1) * size));

/** Each name once, in natural order. @param {Iterable<string>} names */
export const distinct = (names) => [...new Set(names)].sort(naturalOrder);

/** The list without `item` if it was there, otherwise with it. @param {string[]} items @param {string} item */
export const toggled = (items, item) =>
  items.includes(item) ? items.filter((other) => other !== item) : [...items, item];

/**
 * Nested settings as text under dotted keys: `{a: {b: 1}}` gives "a.b" → "1".
 * @param {object} settings @param {string} [prefix]
 * @returns {Map<string, string>}
 */
export function flatten(settings, prefix = "") {
  return new Map(
    Object.entries(settings).flatMap(([key, value]) =>
      value?.constructor === Object && Object.keys(value).length
        ? [...flatten(value, `${prefix}${key}.`)]
        : [/** @type {[string, string]} */ ([prefix + key, formatValue(value)])],
    ),
  );
}

/** A test for text that holds every word of `search`, in any case. @param {string} search */
export function matcher(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (/** @type {string} */ text) => words.every((word) => text.toLowerCase().includes(word));
}
