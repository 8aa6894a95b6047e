// A page's charts. They share a view and a cursor, and only those on screen load and draw.

/** @import { Revision, Series } from "../data/series.js" */
/** @import { Change } from "../data/stream.js" */
/** @import { Figure, Panel, Read, View } from "./types.js" */
import { describeError } from "../data/http.js";
import { SeriesFeed } from "../data/series.js";
import { onChange } from "../data/stream.js";
import { query } from "../lib/address.js";
import { paced, pause } from "../lib/timing.js";
import { Chart } from "./chart.js";
import { loadPlotly } from "./plotly.js";

export const MAX_POINTS = 800;
const DEFAULT_SMOOTHING = 0.6;
/** Charts that scrolled out of view stay drawn, up to this many. */
const DORMANT_LIMIT = 24;
const PASS_INTERVAL_MS = 50;
const LIGHT_PASS_MS = 120;
const LONGEST_REST_MS = 500;
const RETRY_MS = 3000;
/** Drawing pauses this often to let the browser paint and take input. */
const FRAME_BUDGET_MS = 50;

/** A chart with the series that it last read. @typedef {{chart: Chart, feeds: Map<string, SeriesFeed>, stale: boolean}} Slot */

export class Board extends EventTarget {
  /** Changing it through `setView` fires "view". @type {View} */
  view = viewFromAddress();
  /** The step under the cursor. @type {number | null} */
  cursor = null;
  /** @type {Chart | undefined} */
  cursorOwner;

  /** @type {Map<string, Slot>} */
  #slots = new Map();
  /** @type {WeakMap<Element, Slot>} */
  #slotOf = new WeakMap();
  /** @type {Set<Slot>} */
  #visible = new Set();
  /** Oldest first. @type {Set<Slot>} */
  #dormant = new Set();
  /** @type {Map<string, Revision>} */
  #revisions = new Map();
  #dragging = false;
  #viewport = new IntersectionObserver((entries) => this.#onScroll(entries), { rootMargin: "60px" });
  #sizes = new ResizeObserver((entries) => this.#onResize(entries));
  #refresh;
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    // The library loads while the page fetches its data. If it fails, the first pass tries again and says so.
    loadPlotly().catch(() => {});
    this.#signal = signal;
    this.#refresh = paced(() => this.#pass(), PASS_INTERVAL_MS, signal);
    onChange((change) => this.#onChange(change), signal);
    addEventListener("themechange", () => this.redraw(), { signal });
    signal.addEventListener("abort", () => this.keepOnly([]));
  }

  /** The card for a panel, which is the same element for as long as the key is. @param {Panel} panel */
  card(panel) {
    let slot = this.#slots.get(panel.key);
    if (slot) {
      slot.chart.update(panel);
    } else {
      slot = { chart: new Chart(this, panel), feeds: new Map(), stale: true };
      this.#slots.set(panel.key, slot);
      this.#slotOf.set(slot.chart.element, slot);
      this.#viewport.observe(slot.chart.element);
    }
    this.redraw(slot.chart);
    return slot.chart.element;
  }

  /** Frees every chart that these panels do not name. @param {Panel[]} panels */
  keepOnly(panels) {
    const wanted = new Set(panels.map((panel) => panel.key));
    for (const [key, slot] of this.#slots) {
      if (wanted.has(key)) continue;
      this.#viewport.unobserve(slot.chart.element);
      this.#sizes.unobserve(slot.chart.element);
      this.#visible.delete(slot);
      this.#release(slot);
      this.#slots.delete(key);
    }
  }

  /** @param {Partial<View>} changes */
  setView(changes) {
    this.view = { ...this.view, ...changes };
    const { range, x, smoothing, clipOutliers } = this.view;
    const smooth = smoothing === DEFAULT_SMOOTHING ? null : smoothing;
    query.set({
      from: range?.[0],
      to: Number.isFinite(range?.[1]) && range?.[1],
      x,
      smooth,
      clip: clipOutliers,
    });
    this.redraw();
    this.dispatchEvent(new Event("view"));
  }

  /** @param {[number, number] | null} range in steps */
  zoom(range) {
    this.setView({ range: range && wholeSteps(...range) });
  }

  /** @param {number | null} step @param {Chart} [owner] the chart that shows the tooltip */
  moveCursor(step, owner) {
    if (step === this.cursor && owner === this.cursorOwner) return;
    this.cursor = step;
    this.cursorOwner = owner;
    for (const { chart } of this.#visible) chart.showCursor();
  }

  /** Drawing in the middle of a drag would move the axis under the reader's selection. */
  holdWhileDragging() {
    this.#dragging = true;
    const drag = new AbortController();
    const resume = () => {
      drag.abort();
      this.#dragging = false;
      this.#refresh();
    };
    for (const end of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
      addEventListener(end, () => setTimeout(resume), { signal: drag.signal });
    }
  }

  /** @param {Chart} [only] */
  redraw(only) {
    const slots = only ? [this.#slotOf.get(only.element)] : this.#slots.values();
    for (const slot of slots) if (slot) slot.stale = true;
    this.#refresh();
  }

  /** @param {Change} change */
  #onChange(change) {
    for (const [run, revision] of this.#revisions) {
      if (change.touches(run, "rewind", "deleted")) revision.rewritten++;
      else if (change.touches(run, "points")) revision.grown++;
      else continue;
      this.#refresh();
    }
  }

  /** @param {IntersectionObserverEntry[]} entries */
  #onScroll(entries) {
    for (const { target, isIntersecting } of entries) {
      const slot = this.#slotOf.get(target);
      if (!slot || this.#slots.get(slot.chart.panel.key) !== slot) continue;
      if (isIntersecting) {
        this.#visible.add(slot);
        this.#dormant.delete(slot);
        this.#sizes.observe(target);
      } else if (this.#visible.delete(slot)) {
        this.#dormant.add(slot);
      }
    }
    for (const slot of [...this.#dormant].slice(0, -DORMANT_LIMIT)) this.#release(slot);
    this.#refresh();
  }

  /** @param {ResizeObserverEntry[]} entries */
  #onResize(entries) {
    for (const { target } of entries) {
      const slot = this.#slotOf.get(target);
      if (slot?.chart.hasWrongSize()) this.redraw(slot.chart);
    }
  }

  /** @param {Slot} slot */
  #release(slot) {
    this.#dormant.delete(slot);
    slot.chart.release();
    slot.feeds.clear();
    slot.stale = true;
  }

  /** Loads all charts in view at once, so that they share requests, then draws those that changed. */
  async #pass() {
    if (!this.#visible.size) return;
    const { view } = this;
    const slots = [...this.#visible];
    const [[library], figures] = await Promise.all([
      Promise.allSettled([loadPlotly()]),
      Promise.allSettled(slots.map((slot) => this.#load(slot))),
    ]);
    let failed = false;
    const started = performance.now();
    let deadline = started + FRAME_BUDGET_MS;
    for (const [i, slot] of slots.entries()) {
      const figure = figures[i];
      if (figure.status === "fulfilled" && !figure.value) continue;
      if (this.#dragging || this.view !== view || !this.#visible.has(slot)) {
        slot.stale = true;
      } else if (figure.status === "rejected" || library.status === "rejected") {
        const [problem] = [figure, library].filter((outcome) => outcome.status === "rejected");
        slot.chart.say(describeError(problem.reason));
        slot.stale = failed = true;
      } else if (figure.value) {
        slot.chart.draw(library.value, figure.value);
      }
      if (performance.now() > deadline) {
        await pause(0);
        deadline = performance.now() + FRAME_BUDGET_MS;
      }
    }
    if (failed && !this.#signal.aborted) setTimeout(this.#refresh, RETRY_MS);
    // A heavy page rests between passes. A light one is idle until the next batch anyway.
    const overrun = performance.now() - started - LIGHT_PASS_MS;
    if (overrun > 0) await pause(Math.min(LONGEST_REST_MS, overrun));
  }

  /** @param {Slot} slot @returns {Promise<Figure | null>} null if what is drawn is still right */
  async #load(slot) {
    const { range, x } = this.view;
    let changed = slot.stale;
    slot.stale = false;
    /** @type {Slot["feeds"]} */
    const feeds = new Map();
    /** @type {Map<string, Promise<Series>>} */
    const reads = new Map();

    /** @param {string} key @param {SeriesFeed} feed @param {string} run */
    const sync = async (key, feed, run) => {
      const revision = this.#revisions.get(run) ?? { grown: 0, rewritten: 0 };
      this.#revisions.set(run, revision);
      feeds.set(key, feed);
      const before = feed.series;
      await feed.sync(revision);
      changed ||= feed.series !== before;
      return feed.series;
    };
    /** @type {Read} */
    const read = (wanted) => {
      const full = { ...wanted, range, x, maxPoints: MAX_POINTS };
      const key = JSON.stringify(full);
      const series = reads.get(key) ?? sync(key, slot.feeds.get(key) ?? new SeriesFeed(full), wanted.run);
      reads.set(key, series);
      return series;
    };

    const figure = await slot.chart.panel.figure(read);
    slot.feeds = feeds;
    return changed ? figure : null;
  }
}

/** @returns {View} */
function viewFromAddress() {
  const [from, to] = [query.number("from"), query.number("to")];
  return {
    range: from === null && to === null ? null : wholeSteps(from ?? 0, to ?? Infinity),
    x: query.get("x"),
    smoothing: Math.max(0, Math.min(0.99, query.number("smooth") ?? DEFAULT_SMOOTHING)),
    clipOutliers: query.get("clip") === "true",
  };
}

/** @param {number} from @param {number} to @returns {[number, number]} */
function wholeSteps(from, to) {
  const first = Math.max(0, Math.floor(Math.min(from, to)));
  return [first, Math.max(first + 1, Math.ceil(Math.max(from, to)))];
}
