// The panel that draws a histogram over the steps. Each column is shaded against its own fullest bin.

/** @import { Histogram, Histograms } from "../data/media-types.js" */
/** @import { Card } from "./card.js" */
/** @import { Plotly } from "./plotly.js" */
/** @import { Scale } from "./scale.js" */
/** @import { Panel, Span, View } from "./types.js" */
import { h, morph } from "../lib/dom.js";
import { formatCount, formatNumber, plural } from "../lib/format.js";
import { cheapest, extent, shareOf } from "./curves.js";
import { spanShapes } from "./marks.js";
import { themeValue } from "./palette.js";
import { frameOf } from "./plot.js";
import { loadPlotly, onZoom, PLOTLY_CONFIG } from "./plotly.js";
import { chooseScale, makeScale } from "./scale.js";
import { zoomed } from "./view.js";
import { stepAxis } from "./x-axis.js";

const ROWS = 64;
const KEYS_HELP = "Heat map. Arrow keys move the cursor.";

/** @typedef {Histograms & {plotly: Plotly, spans: Span[]}} Content */

/**
 * @param {Omit<Panel, "Body" | "load">} heading @param {Span[]} spans @param {(view: View) => Promise<Histograms>} load
 * @returns {Panel<Content>}
 */
export const heatMapPanel = (heading, spans, load) => ({
  ...heading,
  Body: HeatMap,
  async load(_, view) {
    const [plotly, histograms] = await Promise.all([loadPlotly(), load(view)]);
    return { ...histograms, plotly, spans };
  },
});

class HeatMap {
  #plot = h("div", { class: "plot", "aria-hidden": true });
  #cursor = h("div", { class: "cursor", hidden: true });
  #legend = h("div", { class: "legend" });
  #area = h("div", { class: "plot-area", tabindex: 0, role: "application", "aria-label": KEYS_HELP });
  element = h("div", { class: "heat-map" }, this.#area, this.#legend);
  /** @type {(Content & {layout: ReturnType<typeof frameOf>}) | undefined} */
  #drawn;
  #card;

  /** @param {Card} card */
  constructor(card) {
    this.#card = card;
    this.#area.append(this.#plot, this.#cursor);
    this.#area.onpointermove = (event) => this.#onPointer(event);
    this.#area.onpointerdown = (event) => this.#onPointer(event);
    this.#area.onpointerleave = (event) => event.pointerType === "mouse" && card.board.moveCursor(null);
    this.#area.onblur = () => card.board.moveCursor(null);
    this.#area.onkeydown = (event) => this.#onKey(event);
  }

  controls() {
    return null;
  }

  /** @param {Content} content */
  draw(content) {
    const { plotly, histograms, spans } = content;
    const { view, state } = this.#card.board;
    const columns = columnEdges(histograms.map(({ step }) => step));
    const [from, to] = view.range ?? extent([columns]) ?? [0, 1];
    const axis = stepAxis([from, Number.isFinite(to) ? to : Math.max(from + 1, ...columns)]);
    const ends = histograms.flatMap(({ edges }) => (edges.length ? [edges[0], edges[edges.length - 1]] : []));
    const scale = scaleFor(ends);
    const [low, high] = extent([ends.map(scale.forward)]) ?? [0, 1];
    const pad = high > low ? 0 : Math.abs(high) * 0.1 || 1;
    /** @type {[number, number]} */
    const yRange = [low - pad, high + pad];
    this.#showLegend(content, histograms.at(-1));
    const size = { width: this.#area.clientWidth, height: this.#area.clientHeight };
    const layout = { ...frameOf({ axis, scale, yRange, ...size }), shapes: spanShapes(spans, axis) };
    const shades = histograms.map((histogram) => shadesOf(histogram, scale, yRange));
    const broken = histograms.filter((histogram) => histogram.non_finite).map(({ step }) => step);
    const data = [
      {
        type: "heatmap",
        x: columns,
        y: Array.from({ length: ROWS + 1 }, (_, row) => yRange[0] + ((yRange[1] - yRange[0]) * row) / ROWS),
        z: Array.from({ length: ROWS }, (_, row) => shades.map((column) => column[row])),
        zmin: 0,
        zmax: 1,
        showscale: false,
        colorscale: [
          [0, `${themeValue("series-0")}26`],
          [1, themeValue("series-0")],
        ],
      },
      {
        type: "scatter",
        mode: "markers",
        x: broken,
        y: broken.map(() => yRange[1]),
        marker: { symbol: "x", size: 7, color: themeValue("critical-mark") },
        cliponaxis: false,
      },
    ];
    plotly.react(this.#plot, data, layout, PLOTLY_CONFIG);
    if (!this.#drawn) onZoom(this.#plot, (ends) => state.set(zoomed(ends)));
    this.#drawn = { ...content, layout };
    this.#card.say(histograms.length ? "" : "No histograms in this range");
    this.showCursor();
  }

  hasWrongSize() {
    const { width, height } = this.#drawn?.layout ?? {};
    return width !== undefined && (width !== this.#area.clientWidth || height !== this.#area.clientHeight);
  }

  release() {
    this.#drawn?.plotly.purge(this.#plot);
    this.#drawn = undefined;
  }

  showCursor() {
    if (!this.#drawn) return;
    const { histograms, layout } = this.#drawn;
    const step = this.#card.board.cursor?.sample.step;
    const share = step === undefined ? -1 : shareOf(step, layout.xaxis.range);
    this.#cursor.hidden = share < 0 || share > 1;
    const left = layout.margin.l + share * (layout.width - layout.margin.l - layout.margin.r);
    this.#cursor.style.setProperty("--cursor", `${left}px`);
    this.#showLegend(this.#drawn, this.#cursor.hidden ? histograms.at(-1) : this.#nearest(step ?? 0));
  }

  /** @param {Histograms} all @param {Histogram | undefined} shown */
  #showLegend({ count, histograms }, shown) {
    if (!shown) return morph(this.#legend);
    const { step, edges, counts, non_finite: nonFinite } = shown;
    const values = plural(
      counts.reduce((sum, one) => sum + one, 0),
      "value",
    );
    const [low, high] = [edges[0], edges[edges.length - 1]].map((edge) => formatNumber(edge, 3));
    const thinned = `${formatCount(histograms.length)} of ${formatCount(count)} are drawn, the widest of neighbours`;
    morph(
      this.#legend,
      h(
        "span",
        { title: count > histograms.length && thinned },
        h(
          "span",
          { class: "clipped" },
          `Step ${formatCount(step)}: ${values}`,
          edges.length > 0 && (low === high ? ` at ${low}` : ` in ${low} to ${high}`),
        ),
        nonFinite > 0 && h("span", { class: "fault nowrap" }, `${formatCount(nonFinite)} not finite`),
      ),
    );
  }

  /** @param {number} step */
  #nearest(step) {
    return cheapest(this.#drawn?.histograms ?? [], (histogram) => Math.abs(histogram.step - step));
  }

  /** @param {Histogram | undefined} histogram */
  #pointAt(histogram) {
    if (!histogram) return;
    const { step } = histogram;
    const sample = { step, x: step, first: step, last: step, count: 0, mean: NaN, low: NaN, high: NaN };
    this.#card.board.moveCursor({ sample, axis: "" }, this.#card);
  }

  /** @param {PointerEvent} event */
  #onPointer(event) {
    if (event.type === "pointerdown" && event.pointerType === "mouse") this.#card.board.holdWhileDragging();
    if (!this.#drawn) return;
    const { width, margin, xaxis } = this.#drawn.layout;
    const across =
      (event.clientX - this.#area.getBoundingClientRect().left - margin.l) / (width - margin.l - margin.r);
    this.#pointAt(this.#nearest(xaxis.range[0] + across * (xaxis.range[1] - xaxis.range[0])));
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const stride = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const { histograms = [] } = this.#drawn ?? {};
    const current = this.#nearest(this.#card.board.cursor?.sample.step ?? Number.MAX_SAFE_INTEGER);
    if (!stride || !current) return;
    event.preventDefault();
    this.#pointAt(histograms[histograms.indexOf(current) + stride] ?? current);
  }
}

/** Each column reaches halfway to its neighbours. @param {number[]} steps */
function columnEdges(steps) {
  if (!steps.length) return [];
  const between = steps.slice(1).map((step, i) => (steps[i] + step) / 2);
  const [first, last] = [steps[0], steps[steps.length - 1]];
  return [2 * first - (between[0] ?? first + 0.5), ...between, 2 * last - (between.at(-1) ?? last - 0.5)];
}

/** Linear, unless some steps' values reach so far that they would flatten the rest. @param {number[]} ends each histogram's two */
function scaleFor(ends) {
  const reaches = ends.flatMap((end, i) => (i % 2 ? [Math.max(Math.abs(ends[i - 1]), Math.abs(end))] : []));
  return makeScale(chooseScale(reaches) === "linear" ? "linear" : "symlog", reaches);
}

/**
 * A bin's count is shared among the rows that it covers. The root keeps a thin tail in sight.
 * @param {Histogram} histogram @param {Scale} scale @param {[number, number]} range
 */
function shadesOf({ edges, counts }, scale, range) {
  const rows = new Array(ROWS).fill(0);
  const places = edges.map((edge) => Math.min(ROWS - 1e-6, ROWS * shareOf(scale.forward(edge), range)));
  for (const [bin, count] of counts.entries()) {
    const [low, high] = [places[bin], places[bin + 1]];
    for (let row = Math.floor(low); row <= high; row++) {
      rows[row] +=
        high > low ? (count * (Math.min(high, row + 1) - Math.max(low, row))) / (high - low) : count;
    }
  }
  const fullest = Math.max(...rows);
  return rows.map((count) => (count > 0 ? Math.sqrt(count / fullest) : null));
}
