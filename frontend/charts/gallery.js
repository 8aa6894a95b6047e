// Lays out a board's charts in titled sections. Long sections, and long lists of them, unfold on request.

/** @import { Board } from "./board.js" */
/** @import { Panel } from "./types.js" */
import { groupBy } from "../lib/collections.js";
import { arrange, h, morph } from "../lib/dom.js";
import { formatCount, naturalOrder } from "../lib/format.js";
import { button } from "../ui/controls.js";

const CHARTS_AT_FIRST = 12;
const SECTIONS_AT_FIRST = 12;

/**
 * @template Item
 * @typedef {{key: string, title: string, items: Item[], whole?: boolean}} Section
 */

export class Gallery {
  element = h("div", { class: "gallery" });
  /** @type {Map<string, ReturnType<typeof sectionView>>} */
  #views = new Map();
  #sectionLimit = SECTIONS_AT_FIRST;
  #footer = h("div");
  #board;

  /** @param {Board} board */
  constructor(board) {
    this.#board = board;
  }

  /**
   * Only the items that get a card are turned into panels, so a section may hold thousands.
   * @template Item
   * @param {Section<Item>[]} sections @param {(item: Item) => Panel<any>} toPanel @param {Node} whenEmpty
   */
  show(sections, toPanel, whenEmpty) {
    const filled = sections.filter((section) => section.items.length);
    const showAgain = () => this.show(sections, toPanel, whenEmpty);
    /** @type {Panel[]} */
    const shown = [];
    const views = filled.slice(0, this.#sectionLimit).map(({ key, title, items, whole }) => {
      const view = this.#views.get(key) ?? sectionView();
      const panels = items.slice(0, whole ? undefined : view.limit).map(toPanel);
      shown.push(...panels);
      morph(view.heading, h("h2", {}, title), h("span", { class: "muted" }, formatCount(items.length)));
      arrange(
        view.grid,
        panels.map((panel) => this.#board.card(panel)),
      );
      morph(
        view.footer,
        moreButton(items.length - panels.length, "charts", () => {
          view.limit *= 3;
          showAgain();
        }),
      );
      return /** @type {const} */ ([key, view]);
    });
    this.#views = new Map(views);
    this.#board.keepOnly(shown);
    const moreSections = moreButton(filled.length - views.length, "groups", () => {
      this.#sectionLimit *= 3;
      showAgain();
    });
    morph(this.#footer, filled.length ? moreSections : whenEmpty.cloneNode(true));
    arrange(this.element, [...views.map(([, view]) => view.element), this.#footer]);
  }
}

/** Sections by the part of a name before its first slash. @param {string[]} metrics @returns {Section<string>[]} */
export function sectionsByPrefix(metrics) {
  const groups = groupBy(metrics.toSorted(naturalOrder), (name) =>
    name.slice(0, Math.max(0, name.indexOf("/"))),
  );
  return [...groups]
    .sort(([a], [b]) => naturalOrder(a, b))
    .map(([prefix, items]) => ({ key: `prefix:${prefix}`, title: prefix || "Other metrics", items }));
}

function sectionView() {
  const [heading, grid, footer] = [h("summary"), h("div", { class: "chart-grid" }), h("div")];
  const element = h("details", { open: true }, heading, grid, footer);
  return { element, heading, grid, footer, limit: CHARTS_AT_FIRST };
}

/** @param {number} left @param {string} things @param {() => void} onClick */
const moreButton = (left, things, onClick) =>
  left > 0 && h("p", { class: "more" }, button(`Show more ${things} (${formatCount(left)} left)`, onClick));
