// A live chart's newest points, drawn in the margin beside Plotly's last drawing.
// Plotly can only redraw a whole chart, which at ten updates a second would keep a core busy.

/** @import { Scale } from "./scale.js" */
/** @import { Line } from "./types.js" */
import { morph, svg } from "../lib/dom.js";
import { shareOf } from "./curves.js";
import { themeValue } from "./palette.js";
import { strokesOf } from "./plot.js";

/** A tail lasts between one and two times this, so that a page's charts are not all redrawn at once. */
const LIFETIME_MS = 1000;
/** Pixels kept clear of the card's border. */
const CLEARANCE = 2;

/**
 * @typedef {object} Drawing what Plotly last drew
 * @property {string} look stands for all of it but the points
 * @property {Line[]} lines
 * @property {Scale} scale
 * @property {{width: number, height: number, margin: Record<"l" | "r" | "t" | "b", number>, xaxis: {range: number[]}, yaxis: {range: number[]}}} layout
 */

export class Tail {
  element = svg("svg", { class: "tail", "aria-hidden": true });
  /** @type {Drawing | undefined} */
  #drawing;
  #timer = 0;
  #onExpired;

  /** @param {() => void} onExpired called when the chart is due a full drawing */
  constructor(onExpired) {
    this.#onExpired = onExpired;
  }

  /** Starts afresh. @param {Drawing} [drawing] */
  reset(drawing) {
    this.#drawing = drawing;
    clearTimeout(this.#timer);
    this.#timer = 0;
    this.element.replaceChildren();
    delete this.element.dataset.step;
  }

  /** @param {string} look @param {Line[]} lines @returns {boolean} false if it takes a full drawing to show them */
  extend(look, lines) {
    const drawing = this.#drawing;
    if (drawing?.look !== look) return false;
    const paths = lines.map((line, i) => newPaths(line, drawing.lines[i], drawing));
    if (paths.includes(null) || !paths.flat().length) return false;

    morph(this.element, paths.flat());
    this.element.dataset.step = String(Math.max(...lines.map((line) => line.steps.at(-1) ?? -Infinity)));
    this.#timer ||= setTimeout(() => this.#expire(), LIFETIME_MS * (1 + Math.random()));
    return true;
  }

  #expire() {
    this.#drawing = undefined;
    this.#onExpired();
  }
}

/** Null if a new point is not finite or does not fit. @param {Line} line @param {Line} drawn @param {Drawing} drawing */
function newPaths(line, drawn, { lines, scale, layout }) {
  const end = drawn.steps.at(-1) ?? -Infinity;
  const last = line.steps.at(-1) ?? -Infinity;
  if (last === end) return [];
  if (last < end || line.steps[0] > end) return null;

  const { width, height, margin, xaxis, yaxis } = layout;
  const paths = [];
  for (const stroke of strokesOf(line, scale, lines)) {
    const start = Math.max(
      0,
      stroke.steps.findLastIndex((step) => step <= end),
    );
    const xs = stroke.steps
      .slice(start)
      .map((step) => margin.l + shareOf(step, xaxis.range) * (width - margin.l - margin.r));
    const shares = stroke.heights.slice(start).map((value) => shareOf(value, yaxis.range));
    if (xs.some((x) => x > width - CLEARANCE) || !shares.every((part) => part >= 0 && part <= 1)) return null;
    const points = shares.map((part, i) => [xs[i], margin.t + (1 - part) * (height - margin.t - margin.b)]);
    const look = { stroke: themeValue(line.color), "stroke-width": stroke.width, opacity: stroke.opacity };
    paths.push(svg("polyline", { points: points.join(" "), ...look }));
  }
  return paths;
}
