// A page's panels. They share a view and a cursor, and only those on screen load and draw.

/** @import { Revision, Series } from "../data/series.js" */
/** @import { Change } from "../data/stream.js" */
/** @import { Cursor, Panel, Read, View } from "./types.js" */
/** @import { ChartState } from "./view.js" */
import { describeError } from "../data/http.js";
import { SeriesFeed } from "../data/series.js";
import { onChange } from "../data/stream.js";
import { paced, pause } from "../lib/timing.js";
import { Card } from "./card.js";
import { loadPlotly } from "./plotly.js";
import { viewOf } from "./view.js";

const MAX_POINTS = 800;
/** Charts that scrolled out of view stay drawn, up to this many. */
const DORMANT_LIMIT = 24;
const PASS_INTERVAL_MS = 50;
const LIGHT_PASS_MS = 120;
const LONGEST_REST_MS = 500;
const RETRY_MS = 3000;
/** Drawing pauses this often to let the browser paint and take input. */
const FRAME_BUDGET_MS = 50;

/** A card with the series that it last read. @typedef {{card: Card, feeds: Map<string, SeriesFeed>, stale: boolean}} Slot */

export class Board {
  /** @type {Cursor | null} */
  cursor = null;
  /** @type {Card | undefined} */
  cursorOwner;

  /** @type {WeakMap<object, View>} */
  #views = new WeakMap();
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

  /** @param {ChartState} state @param {AbortSignal} signal */
  constructor(state, signal) {
    this.state = state;
    // The library loads while the page fetches its data. If it fails, the first pass tries again and says so.
    loadPlotly().catch(() => {});
    this.#signal = signal;
    this.#refresh = paced(() => this.#pass(), PASS_INTERVAL_MS, signal);
    onChange((change) => this.#onChange(change), signal);
    addEventListener("themechange", () => this.redraw(), { signal });
    signal.addEventListener("abort", () => this.keepOnly([]));
  }

  /** The same object for as long as the state is. */
  get view() {
    const view = this.#views.get(this.state.now) ?? viewOf(this.state.now);
    this.#views.set(this.state.now, view);
    return view;
  }

  /** The card for a panel, which is the same element for as long as the key is. @param {Panel} panel */
  card(panel) {
    let slot = this.#slots.get(panel.key);
    if (!slot) {
      slot = { card: new Card(this, panel), feeds: new Map(), stale: true };
      this.#slots.set(panel.key, slot);
      this.#slotOf.set(slot.card.element, slot);
      this.#viewport.observe(slot.card.element);
    }
    slot.card.panel = panel;
    this.redraw(slot.card);
    return slot.card.element;
  }

  /** Frees every chart that these panels do not name. @param {Panel[]} panels */
  keepOnly(panels) {
    const wanted = new Set(panels.map((panel) => panel.key));
    for (const [key, slot] of this.#slots) {
      if (wanted.has(key)) continue;
      this.#viewport.unobserve(slot.card.element);
      this.#sizes.unobserve(slot.card.element);
      this.#visible.delete(slot);
      this.#release(slot);
      this.#slots.delete(key);
    }
  }

  /** @param {Cursor | null} cursor @param {Card} [owner] the card that shows the tooltip */
  moveCursor(cursor, owner) {
    if (cursor?.sample === this.cursor?.sample && owner === this.cursorOwner) return;
    this.cursor = cursor;
    this.cursorOwner = owner;
    for (const { card } of this.#visible) card.body.showCursor();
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

  /** @param {Card} [only] */
  redraw(only) {
    const slots = only ? [this.#slotOf.get(only.element)] : this.#slots.values();
    for (const slot of slots) {
      if (!slot) continue;
      slot.stale = true;
      slot.card.showHeading();
    }
    this.#refresh();
  }

  /** For panels whose content is not made of series. @param {(panel: Panel) => boolean} isStale */
  redrawWhere(isStale) {
    for (const { card } of this.#slots.values()) if (isStale(card.panel)) this.redraw(card);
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
      if (!slot || this.#slots.get(slot.card.panel.key) !== slot) continue;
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
      if (slot?.card.body.hasWrongSize()) this.redraw(slot.card);
    }
  }

  /** @param {Slot} slot */
  #release(slot) {
    this.#dormant.delete(slot);
    slot.card.release();
    slot.feeds.clear();
    slot.stale = true;
  }

  /** Loads all charts in view at once, so that they share requests, then draws those that changed. */
  async #pass() {
    if (!this.#visible.size) return;
    const { view } = this;
    const slots = [...this.#visible];
    const outcomes = await Promise.allSettled(slots.map((slot) => this.#load(slot, view)));
    let failed = false;
    const started = performance.now();
    let deadline = started + FRAME_BUDGET_MS;
    for (const [i, slot] of slots.entries()) {
      const outcome = outcomes[i];
      if (outcome.status === "fulfilled" && !outcome.value.changed) continue;
      if (this.#dragging || this.view !== view || !this.#visible.has(slot)) {
        slot.stale = true;
      } else if (outcome.status === "rejected") {
        slot.card.say(describeError(outcome.reason));
        slot.stale = failed = true;
      } else {
        slot.card.body.draw(outcome.value.content);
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

  /** @param {Slot} slot @param {View} view */
  async #load(slot, view) {
    const { range, x } = view;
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

    const content = await slot.card.panel.load(read, view);
    slot.feeds = feeds;
    return { content, changed };
  }
}
