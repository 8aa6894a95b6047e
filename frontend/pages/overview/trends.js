// Sparklines for the rows on screen. Other rows fetch nothing until they are scrolled to.

/** @import { Sparkline } from "../../data/types.js" */
import { runs } from "../../data/api.js";
import { onChange } from "../../data/stream.js";
import { chunks } from "../../lib/collections.js";
import { every, paced } from "../../lib/timing.js";

const RUNS_PER_REQUEST = 25;
const LIVE_REFRESH_MS = 3000;

export class Trends {
  /** @type {Map<string, Sparkline[]>} */
  byRun = new Map();
  /** Runs whose sparklines are up to date. @type {Set<string>} */
  #fresh = new Set();
  /** @type {Set<string>} */
  #onScreen = new Set();
  #viewport;

  /** @param {() => void} onLoaded @param {AbortSignal} signal */
  constructor(onLoaded, signal) {
    const load = paced(async () => (await this.#load()) && !signal.aborted && onLoaded(), 100, signal);
    this.#viewport = new IntersectionObserver(
      (entries) => {
        for (const { target, isIntersecting } of entries) {
          const id = target.getAttribute("data-key") ?? "";
          if (isIntersecting) this.#onScreen.add(id);
          else this.#onScreen.delete(id);
          if (!target.isConnected) this.#viewport.unobserve(target);
        }
        load();
      },
      { rootMargin: "200px" },
    );
    onChange((change) => {
      for (const id of this.#fresh)
        if (change.touches(id, "points", "rewind", "metrics")) this.#fresh.delete(id);
    }, signal);
    every(LIVE_REFRESH_MS, load, signal);
    signal.addEventListener("abort", () => this.#viewport.disconnect());
  }

  /** @param {Iterable<Element>} rows keyed by run id */
  follow(rows) {
    for (const row of rows) this.#viewport.observe(row);
  }

  async #load() {
    const stale = [...this.#onScreen].filter((id) => !this.#fresh.has(id));
    for (const id of stale) this.#fresh.add(id);
    try {
      for (const ids of chunks(stale, RUNS_PER_REQUEST)) {
        for (const [id, lines] of Object.entries(await runs.sparklines(ids))) this.byRun.set(id, lines);
      }
    } catch {
      // The banner reports a lost connection, and the next round tries again.
      for (const id of stale) this.#fresh.delete(id);
    }
    return stale.length > 0;
  }
}
