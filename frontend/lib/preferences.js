// Choices remembered by this browser. Storage can be blocked or full, and the page works without it.

/** What could not be stored, which lasts until the page is closed. @type {Map<string, string>} */
const unsaved = new Map();

/** @param {string} name */
export function recall(name) {
  try {
    return unsaved.get(name) ?? localStorage.getItem(`stepwatch.${name}`);
  } catch {
    return null;
  }
}

/** @param {string} name @param {string} value */
export function remember(name, value) {
  try {
    localStorage.setItem(`stepwatch.${name}`, value);
  } catch {
    unsaved.set(name, value);
  }
}
