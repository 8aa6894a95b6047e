// A reply from the API, kept fresh by the event stream.

/** @import { Change } from "./stream.js" */
import { paced } from "../lib/timing.js";
import { isPassing } from "./http.js";
import { onChange } from "./stream.js";

const RETRY_MS = 3000;

/** Those that the server cannot refresh just now, although the event stream may be up. @type {Set<{error: unknown}>} */
const failing = new Set();
/** @type {Set<(error: unknown) => void>} */
const staleListeners = new Set();

/** @param {(error: unknown) => void} listener told why something on the page is out of date, or undefined once nothing is */
export function onStale(listener) {
  staleListeners.add(listener);
}

/** @param {{error: unknown}} resource @param {boolean} fails */
function setFailing(resource, fails) {
  if (fails) failing.add(resource);
  else if (!failing.delete(resource)) return;
  for (const listener of staleListeners) listener([...failing][0]?.error);
}

/** @template Value */
export class Resource {
  /** The last good reply, which outlives a failure. @type {Value | undefined} */
  value;
  /** Why the last load failed, if it did. @type {unknown} */
  error;
  #latest = 0;
  #options;

  /**
   * @param {object} options
   * @param {() => Promise<Value>} options.load
   * @param {(change: Change) => boolean} options.staleWhen
   * @param {() => void} options.onSettled called after each load, good or bad
   * @param {AbortSignal} [options.signal]
   * @param {number} [options.interval] the least time between loads that the stream causes, in ms
   */
  constructor(options) {
    this.#options = options;
    /** Loads again soon, within the pace. */
    this.refresh = paced(() => this.reload(), options.interval ?? 250, options.signal);
    onChange((change) => options.staleWhen(change) && this.refresh(), options.signal);
    options.signal?.addEventListener("abort", () => setFailing(this, false));
    this.refresh();
  }

  /** Loads again now. Of loads that overlap, the one started last wins. */
  async reload() {
    const { load, onSettled, signal } = this.#options;
    const mine = ++this.#latest;
    const [outcome] = await Promise.allSettled([load()]);
    if (mine !== this.#latest || signal?.aborted) return;
    this.error = outcome.status === "rejected" ? outcome.reason : undefined;
    if (outcome.status === "fulfilled") this.value = outcome.value;
    else if (isPassing(this.error)) setTimeout(this.refresh, RETRY_MS);
    setFailing(this, isPassing(this.error));
    onSettled();
  }
}
