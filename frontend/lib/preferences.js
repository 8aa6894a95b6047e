// Choices remembered by this browser. Storage can be blocked or full, and the page works without it.

/** @param {string} name */
export function recall(name) {
  try {
    return localStorage.getItem(`stepwatch.${name}`);
  } catch {
    return null;
  }
}

/** @param {string} name @param {string} value */
export function remember(name, value) {
  try {
    localStorage.setItem(`stepwatch.${name}`, value);
  } catch {
    // The choice then lasts until the page is closed.
  }
}
