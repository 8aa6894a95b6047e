// A metric against a config key: a dot for each run, and the mean of the runs that share a value.

/** @import { Value } from "../../data/table-types.js" */
/** @import { Overview } from "./model.js" */
import { themeValue } from "../../charts/palette.js";
import { escapeLabel, loadPlotly } from "../../charts/plotly.js";
import { describeError } from "../../data/http.js";
import { navigate, runLink } from "../../lib/address.js";
import { distinct, groupBy } from "../../lib/collections.js";
import { h, morph } from "../../lib/dom.js";
import { formatCount, formatNumber, plural } from "../../lib/format.js";
import { picker } from "../../ui/controls.js";
import { note } from "../../ui/layout.js";
import { STATISTICS, titleOf } from "./fields.js";

const HEIGHT = 300;
/** Positive values that span this factor get a logarithmic axis, as learning rates should. */
const LOG_SPAN = 10;
const MOST_OWN_TICKS = 10;

/** @typedef {{id: string, name: string, x: number | string, y: number}} Dot */

export class SweepPlot {
  #header = h("header");
  /** Plotly's, so it is never morphed. */
  #canvas = h("div", { class: "sweep-canvas", role: "img" });
  #footer = h("div");
  element = h(
    "section",
    { class: "card sweep", "aria-label": "Plot" },
    this.#header,
    this.#canvas,
    this.#footer,
  );
  /** @type {Overview["plot"]} */
  #plot = null;
  #drawn = "";
  #onChoose;

  /** @param {(axes: {x?: string, y?: string}) => void} onChoose @param {AbortSignal} signal */
  constructor(onChoose, signal) {
    this.#onChoose = onChoose;
    const resized = new ResizeObserver(() => this.#draw());
    resized.observe(this.element);
    addEventListener("themechange", () => this.#draw(), { signal });
    signal.addEventListener("abort", () => {
      resized.disconnect();
      if (this.#drawn) loadPlotly().then((plotly) => plotly.purge(this.#canvas), reportError);
    });
  }

  /** @param {Overview | undefined} overview */
  show(overview) {
    this.#plot = overview?.plot ?? null;
    this.element.hidden = !this.#plot;
    if (!overview || !this.#plot) return;
    const { x, y } = this.#plot;
    const { config, differing, metrics } = overview.choices;
    /** @param {string[]} fields @returns {[string, string][]} */
    const titled = (fields) => fields.map((field) => [field, titleOf(field)]);
    const keys = [...new Set([...distinct(differing), ...distinct(config)])].map((key) => `config:${key}`);
    const figures = distinct(metrics).flatMap((name) =>
      Object.keys(STATISTICS).map((kind) => `${kind}:${name}`),
    );
    morph(
      this.#header,
      h(
        "div",
        { class: "actions" },
        picker("Metric", titled(figures), y, (y) => this.#onChoose({ y })),
        h("span", { class: "muted" }, "against"),
        picker("Config key", titled(keys), x, (x) => this.#onChoose({ x })),
      ),
    );
    this.#canvas.ariaLabel = `${titleOf(y)} against ${titleOf(x)}`;
    this.#draw();
  }

  async #draw() {
    const plot = this.#plot;
    const width = this.element.clientWidth;
    const picture = JSON.stringify([plot, width, themeValue("text")]);
    if (!plot || !width || picture === this.#drawn) return;
    const dots = dotsOf(plot.rows);
    const left = plot.rows.length - dots.length;
    try {
      const plotly = await loadPlotly();
      if (plot !== this.#plot) return;
      const isFirst = !this.#drawn;
      this.#drawn = picture;
      const { data, layout } = figureOf(dots, titleOf(plot.x), titleOf(plot.y));
      await plotly.react(this.#canvas, data, { ...layout, width, height: HEIGHT }, { displayModeBar: false });
      if (isFirst) Reflect.get(this.#canvas, "on").call(this.#canvas, "plotly_click", openRun);
      morph(
        this.#footer,
        note(
          "A dot is a run, and opens it.",
          data.length > 1 && " A bar is the mean of the runs that share a value.",
          left > 0 &&
            ` Left out: ${formatCount(left)} of ${plural(plot.rows.length, "run")}, with no such key or no finite value.`,
        ),
      );
    } catch (error) {
      morph(this.#footer, note(describeError(error)));
    }
  }
}

/** @param {{points: {customdata?: string}[]}} event */
function openRun({ points: [{ customdata: id }] }) {
  if (id) navigate(runLink(id));
}

/** @param {Value[][]} rows @returns {Dot[]} */
const dotsOf = (rows) =>
  rows.flatMap(([id, name, x, y]) =>
    x !== null && typeof y === "number" ? [{ id: `${id}`, name: `${name}`, x, y }] : [],
  );

/** @param {Dot[]} dots @param {string} xTitle @param {string} yTitle */
function figureOf(dots, xTitle, yTitle) {
  const byValue = groupBy(dots, (dot) => dot.x);
  const { place, axis } = xAxisOf([...byValue.keys()]);
  const means = [...byValue].map(([x, own]) => ({
    x,
    runs: own.length,
    y: own.reduce((sum, dot) => sum + dot.y / own.length, 0),
  }));
  const shared = means.filter((mean) => mean.runs > 1);
  /** @param {{x: number | string, y: number}[]} points @param {string[]} labels */
  const trace = (points, labels) => ({
    type: "scatter",
    mode: "markers",
    x: points.map(({ x }) => place(x)),
    y: points.map(({ y }) => y),
    hoverinfo: "text",
    text: points.map(({ x, y }, i) =>
      [labels[i], `${xTitle}: ${x}`, `${yTitle}: ${formatNumber(y)}`].map(escapeLabel).join("<br>"),
    ),
  });
  const runs = {
    ...trace(
      dots,
      dots.map((dot) => dot.name),
    ),
    customdata: dots.map((dot) => dot.id),
    marker: { color: themeValue("series-0"), size: 9, opacity: 0.75 },
  };
  const bars = {
    ...trace(
      shared,
      shared.map((mean) => `Mean of ${plural(mean.runs, "run")}`),
    ),
    marker: { symbol: "line-ew", size: 22, line: { color: themeValue("text"), width: 2 } },
  };
  /** @param {string} title */
  const style = (title) => ({
    title: { text: escapeLabel(title), standoff: 8 },
    gridcolor: themeValue("grid"),
    zeroline: false,
    automargin: true,
    fixedrange: true,
    exponentformat: "e",
  });
  const layout = {
    margin: { l: 60, r: 24, t: 8, b: 44 },
    font: { family: themeValue("font"), size: 11, color: themeValue("muted") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    dragmode: false,
    hovermode: "closest",
    hoverlabel: {
      bgcolor: themeValue("surface"),
      bordercolor: themeValue("border"),
      font: { color: themeValue("text") },
    },
    xaxis: { ...style(xTitle), ...axis },
    yaxis: style(yTitle),
  };
  return { data: shared.length ? [runs, bars] : [runs], layout };
}

/** @param {(number | string)[]} values each once @returns {{place: (value: number | string) => number, axis: object}} */
function xAxisOf(values) {
  const numbers = values.filter((value) => typeof value === "number");
  if (numbers.length < values.length) {
    const names = distinct(values.map(String));
    const axis = {
      type: "linear",
      tickvals: [...names.keys()],
      ticktext: names.map(escapeLabel),
      range: [-0.5, names.length - 0.5],
    };
    return { place: (value) => names.indexOf(String(value)), axis };
  }
  const least = Math.min(...numbers);
  const ticks = numbers.length <= MOST_OWN_TICKS && {
    tickvals: numbers,
    ticktext: numbers.map((value) => formatNumber(value)),
  };
  return {
    place: Number,
    axis: { type: least > 0 && Math.max(...numbers) >= LOG_SPAN * least ? "log" : "linear", ...ticks },
  };
}
