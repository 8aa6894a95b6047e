// One chart card: its heading, plot, legend and cursor. The board decides when it loads and draws.

/** @import { Board } from "./board.js" */
/** @import { Plotly } from "./plotly.js" */
/** @import { ScaleName } from "./scale.js" */
/** @import { Figure, Panel } from "./types.js" */
/** @import { XAxis } from "./x-axis.js" */
import { query } from "../lib/address.js";
import { h, morph } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { severityBadge } from "../ui/badges.js";
import { iconButton, picker } from "../ui/controls.js";
import { nearestIndex } from "./curves.js";
import { themeValue } from "./palette.js";
import { toPlot, valuesOf } from "./plot.js";
import { legend, tooltip } from "./readout.js";
import { chooseScale, makeScale } from "./scale.js";
import { Tail } from "./tail.js";
import { makeXAxis } from "./x-axis.js";

/** @type {[ScaleName, string][]} */
const SCALES = [
  ["linear", "Linear"],
  ["log", "Log"],
  ["symlog", "Symlog"],
];
const PLOTLY_CONFIG = {
  displayModeBar: false,
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
};
const KEYS_HELP = "Arrow keys move the cursor, plus and minus zoom, and 0 resets the zoom.";

export class Chart {
  #heading = h("header");
  #plot = h("div", { class: "plot", "aria-hidden": true });
  #tail = new Tail(() => this.#board.redraw(this));
  #cursor = h("div", { class: "cursor", hidden: true });
  #tooltip = h("div", { class: "tooltip", role: "status" });
  #overlay = h("div", {}, this.#cursor, this.#tooltip);
  #message = h("p", { class: "chart-message" }, "Loading…");
  #legend = h("div", { class: "legend" });
  #area = h("div", { class: "plot-area", tabindex: 0, role: "application" });
  element = h("section", { class: "card chart" }, this.#heading, this.#area, this.#legend);

  /** What is on screen. @type {{plotly: Plotly, figure: Figure, axis: XAxis, width: number, height: number, margin: {l: number, r: number}} | undefined} */
  #drawn;
  /** @type {ScaleName} */
  #automaticScale = "linear";
  /** Labels of the lines that the reader has switched off. @type {Set<string>} */
  #hidden = new Set();
  #board;

  /** @param {Board} board @param {Panel} panel */
  constructor(board, panel) {
    this.#board = board;
    this.panel = panel;
    this.#area.append(this.#plot, this.#tail.element, this.#overlay, this.#message);
    this.#area.onpointermove = (event) => this.#onPointer(event);
    this.#area.onpointerdown = (event) => this.#onPointer(event);
    this.#area.onpointerleave = (event) => event.pointerType === "mouse" && board.moveCursor(null);
    this.#area.onblur = () => board.moveCursor(null);
    this.#area.onkeydown = (event) => this.#onKey(event);
    this.update(panel);
  }

  /** @param {Panel} panel */
  update(panel) {
    this.panel = panel;
    const { key, title, severity, pin } = panel;
    const wide = query.all("wide").includes(key);
    this.element.ariaLabel = title;
    this.element.classList.toggle("wide", wide);
    this.#area.ariaLabel = `Chart of ${title}. ${KEYS_HELP}`;
    morph(
      this.#heading,
      h("h3", { class: "clipped", title }, title),
      h("span", {}, severity && severityBadge(severity)),
      picker(`Scale of ${title}`, SCALES, this.#scale, (scale) => this.#choose(scale)),
      pin && iconButton("pin", `Pin ${title}`, pin.toggle, { "aria-pressed": pin.pinned }),
      iconButton("expand", `Enlarge ${title}`, () => this.#choose("wide"), { "aria-pressed": wide }),
    );
  }

  /** @param {Plotly} plotly @param {Figure} figure */
  draw(plotly, figure) {
    const { view, cursor } = this.#board;
    const lines = figure.lines.filter((line) => !this.#hidden.has(line.label));
    const shown = {
      ...figure,
      lines,
      bands: figure.bands?.filter((band) => this.#bandIsShown(band, figure)),
    };
    if (this.#drawn && !view.x && this.#tail.extend(this.#lookOf(shown), lines)) {
      this.#drawn.figure = figure;
      return this.showCursor();
    }
    const values = valuesOf(shown);
    this.#adaptScale(values);
    // The legend goes first, since the plot gets the height that it leaves.
    this.#showLegend(figure, cursor);
    const { clientWidth: width, clientHeight: height } = this.#area;
    const axis = makeXAxis(shown, view);
    const scale = makeScale(this.#scale, values);
    const { data, layout } = toPlot(shown, { axis, scale, view, width, height });
    this.#tail.reset({ look: this.#lookOf(shown), lines, scale, smoothing: view.smoothing, layout });
    plotly.react(this.#plot, data, layout, PLOTLY_CONFIG);
    if (!this.#drawn) this.#listenToPlotly();
    this.#drawn = { plotly, figure, axis, width, height, margin: layout.margin };
    this.say(this.#caveat(shown, values));
    this.showCursor();
  }

  /** All that decides a drawing, apart from the points. @param {Figure} figure */
  #lookOf({ lines, bands, ...marks }) {
    const labels = [...lines, ...(bands ?? [])].map(({ label, color }) => [label, themeValue(color)]);
    const size = [this.#area.clientWidth, this.#area.clientHeight];
    return JSON.stringify([labels, marks, size, this.#board.view, this.#scale]);
  }

  hasWrongSize() {
    const { width, height } = this.#drawn ?? {};
    return width !== undefined && (width !== this.#area.clientWidth || height !== this.#area.clientHeight);
  }

  /** Frees the plot of a chart that is far out of view. */
  release() {
    this.#drawn?.plotly.purge(this.#plot);
    this.#drawn = undefined;
    this.#tail.reset();
    this.say("Loading…");
  }

  /** @param {string} message shown over the plot */
  say(message) {
    morph(this.#message, message);
  }

  showCursor() {
    if (!this.#drawn) return;
    const { figure, axis, width, margin } = this.#drawn;
    const { cursor, cursorOwner } = this.#board;
    const share =
      cursor === null ? -1 : (axis.place(cursor) - axis.range[0]) / (axis.range[1] - axis.range[0]);
    const step = share >= 0 && share <= 1 ? cursor : null;
    const left = margin.l + share * (width - margin.l - margin.r);
    this.#cursor.hidden = step === null;
    this.#overlay.style.setProperty("--cursor", `${left}px`);
    this.#tooltip.classList.toggle("on-left", share > 0.5);
    morph(this.#tooltip, step !== null && cursorOwner === this && tooltip(figure, axis, step));
    this.#showLegend(figure, step);
  }

  /** The reader's choice is kept in the address, as `log=<key>` and so on. */
  get #scale() {
    return SCALES.find(([name]) => query.all(name).includes(this.panel.key))?.[0] ?? this.#automaticScale;
  }

  /** @param {string} option a scale's name, or "wide", which toggles */
  #choose(option) {
    const { key } = this.panel;
    const turnOn = option !== "wide" || !query.all(option).includes(key);
    for (const name of option === "wide" ? [option] : SCALES.map(([scale]) => scale)) {
      const others = query.all(name).filter((other) => other !== key);
      query.set({ [name]: name === option && turnOn ? [...others, key] : others });
    }
    this.update(this.panel);
    this.#board.redraw(this);
  }

  /** The automatic scale only moves on from linear to log to symlog, so live data cannot make it flicker. @param {number[]} values */
  #adaptScale(values) {
    const before = this.#automaticScale;
    if (before === "linear") this.#automaticScale = chooseScale(values);
    else if (values.some((value) => value <= 0 && value > -Infinity)) this.#automaticScale = "symlog";
    if (this.#automaticScale !== before) this.update(this.panel);
  }

  /** A band goes with the line of its colour. @param {{color: string}} band @param {Figure} figure */
  #bandIsShown(band, { lines }) {
    return !lines.some((line) => line.color === band.color && this.#hidden.has(line.label));
  }

  /** @param {Figure} figure @param {number[]} values */
  #caveat({ lines }, values) {
    const { range, x } = this.#board.view;
    if (!values.length) return range ? "No points in this range" : "No points";
    if (x && !lines.some((line) => line.x?.some(Number.isFinite)))
      return "These points have no place on this axis";
    if (!values.some(Number.isFinite)) return "No finite values";
    const undrawn = this.#scale === "log" ? values.filter((value) => value <= 0).length : 0;
    return undrawn ? `A log scale hides ${plural(undrawn, "point")} at or below 0` : "";
  }

  /** @param {Figure} figure @param {number | null} step */
  #showLegend(figure, step) {
    /** @param {string} label */
    const toggle = (label) => {
      if (!this.#hidden.delete(label)) this.#hidden.add(label);
      this.#board.redraw(this);
    };
    morph(this.#legend, !this.panel.bare && legend(figure, step, this.#hidden, toggle));
  }

  #listenToPlotly() {
    const events =
      /** @type {HTMLDivElement & {on: (name: string, listener: (event: any) => void) => void}} */ (
        this.#plot
      );
    events.on("plotly_doubleclick", () => this.#board.zoom(null));
    events.on("plotly_relayout", (change) => {
      const ends = change["xaxis.range"] ?? [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      if (!this.#drawn || ends[0] === undefined) return;
      const [from, to] = ends.map(this.#drawn.axis.stepAt);
      this.#board.zoom([Math.min(from, to), Math.max(from, to)]);
    });
  }

  /** The steps of the longest line, to which the cursor snaps. */
  get #steps() {
    const all = this.#drawn?.figure.lines.map((line) => line.steps) ?? [];
    return all.reduce((longest, steps) => (steps.length > longest.length ? steps : longest), []);
  }

  /** @param {PointerEvent} event */
  #onPointer(event) {
    if (event.type === "pointerdown" && event.pointerType === "mouse") this.#board.holdWhileDragging();
    if (!this.#drawn) return;
    const { axis, width, margin, figure } = this.#drawn;
    const offset = event.clientX - this.#area.getBoundingClientRect().left - margin.l;
    const share = Math.max(0, Math.min(1, offset / (width - margin.l - margin.r)));
    const target = axis.stepAt(axis.range[0] + share * (axis.range[1] - axis.range[0]));
    const candidates = figure.lines.flatMap(({ steps }) => steps[nearestIndex(steps, target)] ?? []);
    const [step] = candidates.sort((a, b) => Math.abs(a - target) - Math.abs(b - target));
    this.#board.moveCursor(step ?? null, this);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const steps = this.#steps;
    if (!this.#drawn || event.ctrlKey || event.metaKey || event.altKey) return;
    const board = this.#board;
    const [from, to] = this.#drawn.axis.steps;
    const centre = board.cursor ?? (from + to) / 2;
    const index = board.cursor === null ? steps.length : nearestIndex(steps, board.cursor);
    const stride = event.shiftKey ? Math.ceil(steps.length / 20) : 1;
    /** @param {number} i */
    const moveTo = (i) => board.moveCursor(steps[Math.max(0, Math.min(steps.length - 1, i))] ?? null, this);
    /** @param {number} factor */
    const zoomBy = (factor) =>
      board.zoom([centre - (centre - from) * factor, centre + (to - centre) * factor]);
    const action = {
      ArrowLeft: () => moveTo(index - stride),
      ArrowRight: () => moveTo(steps.lastIndexOf(steps[index]) + stride),
      Home: () => moveTo(0),
      End: () => moveTo(steps.length),
      Escape: () => board.moveCursor(null),
      "+": () => zoomBy(0.5),
      "=": () => zoomBy(0.5),
      "-": () => zoomBy(2),
      0: () => board.zoom(null),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
