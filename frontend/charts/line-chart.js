// The panel that draws lines: its plot, legend and cursor. The board decides when it loads and draws.

/** @import { Card } from "./card.js" */
/** @import { Plotly } from "./plotly.js" */
/** @import { ScaleName } from "./scale.js" */
/** @import { Figure, Panel, Read, SmoothedSample, View } from "./types.js" */
/** @import { XAxis } from "./x-axis.js" */
import { toggled } from "../lib/collections.js";
import { h, morph } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { iconButton, picker } from "../ui/controls.js";
import { cheapest, shareOf } from "./curves.js";
import { IMAGE_SIZE, saveImage } from "./image.js";
import { themeValue } from "./palette.js";
import { toPlot, valuesOf } from "./plot.js";
import { loadPlotly, onZoom, PLOTLY_CONFIG } from "./plotly.js";
import { legend, tooltip } from "./readout.js";
import { chooseScale, makeScale } from "./scale.js";
import { Tail } from "./tail.js";
import { zoomed } from "./view.js";
import { axisTitle, makeXAxis } from "./x-axis.js";

/** @type {[ScaleName, string][]} */
const SCALES = [
  ["linear", "Linear"],
  ["log", "Log"],
  ["symlog", "Symlog"],
];
const KEYS_HELP = "Chart. Arrow keys move the cursor, plus and minus zoom, and 0 resets the zoom.";

/** @typedef {{plotly: Plotly, figure: Figure}} Content */
/**
 * What is on screen.
 * @typedef {Content & {shown: Figure, view: View, axis: XAxis, forward: (value: number) => number, layout: ReturnType<typeof toPlot>["layout"]}} Drawn
 */

/**
 * @param {Omit<Panel, "Body" | "load">} heading @param {(read: Read, view: View) => Promise<Figure>} figureOf
 * @returns {Panel<Content>}
 */
export const linePanel = (heading, figureOf) => ({
  ...heading,
  Body: LineChart,
  async load(read, view) {
    const [plotly, figure] = await Promise.all([loadPlotly(), figureOf(read, view)]);
    return { plotly, figure };
  },
});

class LineChart {
  #plot = h("div", { class: "plot", "aria-hidden": true });
  #tail = new Tail(() => this.#board.redraw(this.#card));
  #cursor = h("div", { class: "cursor", hidden: true });
  #tooltip = h("div", { class: "tooltip", role: "status" });
  #overlay = h("div", {}, this.#cursor, this.#tooltip);
  #legend = h("div", { class: "legend" });
  #area = h("div", { class: "plot-area", tabindex: 0, role: "application", "aria-label": KEYS_HELP });
  element = h("div", { class: "line-chart" }, this.#area, this.#legend);

  /** @type {Drawn | undefined} */
  #drawn;
  /** @type {ScaleName} */
  #automaticScale = "linear";
  #card;
  #board;

  /** @param {Card} card */
  constructor(card) {
    const { board } = card;
    this.#card = card;
    this.#board = board;
    this.#area.append(this.#plot, this.#tail.element, this.#overlay);
    this.#area.onpointermove = (event) => this.#onPointer(event);
    this.#area.onpointerdown = (event) => this.#onPointer(event);
    this.#area.onpointerleave = (event) => event.pointerType === "mouse" && board.moveCursor(null);
    this.#area.onblur = () => board.moveCursor(null);
    this.#area.onkeydown = (event) => this.#onKey(event);
  }

  controls() {
    const { title } = this.#card.panel;
    return [
      picker(`Scale of ${title}`, SCALES, this.#scale, (scale) => this.#chooseScale(scale)),
      iconButton("download", `Save ${title} as an image`, () => this.#saveImage()),
    ];
  }

  /** @param {Content} content */
  draw({ plotly, figure }) {
    const { view } = this.#board;
    const shown = {
      ...figure,
      lines: figure.lines.filter((line) => !this.#isHidden(line.label)),
      bands: figure.bands?.filter((band) => !this.#isHidden(band.line)),
      spans: figure.spans?.filter((span) => !span.line || !this.#isHidden(span.line)),
    };
    if (this.#drawn && !figure.axis && this.#tail.extend(this.#lookOf(shown), shown.lines)) {
      Object.assign(this.#drawn, { figure, shown });
      return this.showCursor();
    }
    const values = valuesOf(shown);
    this.#adaptScale(values);
    // The legend goes first, since the plot gets the height that it leaves.
    this.#showLegend(figure, null);
    const { clientWidth: width, clientHeight: height } = this.#area;
    const axis = makeXAxis(shown, view);
    const scale = makeScale(this.#scale, values);
    const { data, layout } = toPlot(shown, { axis, scale, view, width, height });
    this.#tail.reset({ look: this.#lookOf(shown), lines: shown.lines, scale, layout });
    plotly.react(this.#plot, data, layout, PLOTLY_CONFIG);
    if (!this.#drawn) onZoom(this.#plot, (ends) => this.#zoomTo(ends));
    this.#drawn = { plotly, figure, shown, view, axis, forward: scale.forward, layout };
    this.#card.say(this.#lack(values));
    this.showCursor();
  }

  /** All that decides a drawing, apart from the points. @param {Figure} figure */
  #lookOf({ lines, bands, ...marks }) {
    const labels = [...lines, ...(bands ?? [])].map(({ label, color }) => [label, themeValue(color)]);
    const size = [this.#area.clientWidth, this.#area.clientHeight];
    return JSON.stringify([labels, marks, size, this.#board.view, this.#scale]);
  }

  hasWrongSize() {
    const { width, height } = this.#drawn?.layout ?? {};
    return width !== undefined && (width !== this.#area.clientWidth || height !== this.#area.clientHeight);
  }

  release() {
    this.#drawn?.plotly.purge(this.#plot);
    this.#drawn = undefined;
    this.#tail.reset();
  }

  showCursor() {
    if (!this.#drawn) return;
    const { figure, shown, axis, layout } = this.#drawn;
    const { cursor, cursorOwner } = this.#board;
    const share = cursor ? shareOf(axis.locate(cursor), axis.range) : -1;
    const pointed = cursor && share >= 0 && share <= 1 ? { axis, cursor } : null;
    const left = layout.margin.l + share * (layout.width - layout.margin.l - layout.margin.r);
    this.#cursor.hidden = !pointed;
    this.#overlay.style.setProperty("--cursor", `${left}px`);
    this.#tooltip.classList.toggle("on-left", share > 0.5);
    morph(this.#tooltip, pointed && cursorOwner === this.#card && tooltip(shown, axis, pointed.cursor));
    this.#showLegend(figure, pointed);
  }

  get #chosenScale() {
    return SCALES.find(([name]) => this.#board.state.now[name].includes(this.#card.panel.key))?.[0];
  }

  get #scale() {
    return this.#chosenScale ?? this.#automaticScale;
  }

  /** @param {string} chosen */
  #chooseScale(chosen) {
    const [{ key }, { state }] = [this.#card.panel, this.#board];
    const lists = SCALES.map(([name]) => {
      const others = state.now[name].filter((other) => other !== key);
      return [name, name === chosen ? [...others, key] : others];
    });
    state.set(Object.fromEntries(lists));
  }

  /**
   * The automatic scale follows from the points alone, so a link gives the same one. Where live points would
   * make it flicker back to linear, it is kept as if it had been chosen.
   * @param {number[]} values
   */
  #adaptScale(values) {
    const before = this.#automaticScale;
    this.#automaticScale = chooseScale(values);
    if (this.#automaticScale === before || this.#chosenScale) return;
    if (this.#automaticScale === "linear" && this.#drawn?.view === this.#board.view)
      this.#chooseScale(before);
    else this.#card.showHeading();
  }

  /** @param {string} label */
  #hidingKey = (label) => `${this.#card.panel.key}|${label}`;

  /** @param {string} label */
  #isHidden = (label) => this.#board.state.now.hide.includes(this.#hidingKey(label));

  /** What the plot cannot show. @param {number[]} values */
  #lack(values) {
    if (!values.length) return this.#board.view.range ? "No points in this range" : "No points";
    if (!values.some(Number.isFinite)) return "No finite values";
    const undrawn = this.#scale === "log" ? values.filter((value) => value <= 0).length : 0;
    return undrawn ? `A log scale hides ${plural(undrawn, "point")} at or below 0` : "";
  }

  /** @param {Figure} figure @param {Parameters<typeof legend>[1]} pointed */
  #showLegend(figure, pointed) {
    const { state } = this.#board;
    /** @param {string} label */
    const toggle = (label) => state.set({ hide: toggled(state.now.hide, this.#hidingKey(label)) });
    morph(this.#legend, legend(figure, pointed, this.#isHidden, toggle));
  }

  #saveImage() {
    if (!this.#drawn) throw new Error("The chart has not been drawn yet.");
    const { plotly, shown, view } = this.#drawn;
    const scale = makeScale(this.#scale, valuesOf(shown));
    const plot = toPlot(shown, { axis: makeXAxis(shown, view), scale, view, ...IMAGE_SIZE });
    const xTitle = [axisTitle(shown.axis), shown.caveat].filter(Boolean).join(". ");
    return saveImage(plotly, plot, { title: this.#card.panel.title, xTitle });
  }

  /** @param {[number, number] | null} ends */
  #zoomTo(ends) {
    const steps = ends && this.#drawn?.axis.stepsIn(ends);
    if (steps || !ends) this.#board.state.set(zoomed(steps ?? null, this.#drawn?.figure.axis ? ends : null));
  }

  /** @param {SmoothedSample | undefined} sample */
  #pointAt(sample) {
    const axis = this.#drawn?.figure.axis ?? "";
    this.#board.moveCursor(sample ? { sample, axis } : null, this.#card);
  }

  /** @param {PointerEvent} event */
  #onPointer(event) {
    if (event.type === "pointerdown" && event.pointerType === "mouse") this.#board.holdWhileDragging();
    if (!this.#drawn) return;
    const { axis, shown, forward, layout } = this.#drawn;
    const { width, height, margin, yaxis } = layout;
    const box = this.#area.getBoundingClientRect();
    const across = (event.clientX - box.left - margin.l) / (width - margin.l - margin.r);
    const up = 1 - (event.clientY - box.top - margin.t) / (height - margin.t - margin.b);
    /** Where the axis doubles back, the height tells its branches apart. @param {SmoothedSample} sample */
    const distance = ({ x, trend }) =>
      Math.hypot(
        shareOf(x, axis.range) - Math.max(0, Math.min(1, across)),
        axis.turnsBack && Number.isFinite(trend) ? (shareOf(forward(trend), yaxis.range) - up) / 4 || 0 : 0,
      );
    const inView = shown.lines
      .flatMap((line) => line.samples)
      .filter(({ x }) => x >= axis.range[0] && x <= axis.range[1]);
    this.#pointAt(cheapest(inView, distance));
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (!this.#drawn || event.ctrlKey || event.metaKey || event.altKey) return;
    const { axis, shown } = this.#drawn;
    const { cursor, state } = this.#board;
    const longest = cheapest(shown.lines, (line) => -line.samples.length);
    const samples = longest?.samples ?? [];
    const current = longest && cursor && axis.sampleAt(longest, cursor);
    const index = current ? samples.indexOf(current) : samples.length;
    const stride = event.shiftKey ? Math.ceil(samples.length / 20) : 1;
    /** @param {number} i */
    const moveTo = (i) => this.#pointAt(samples[Math.max(0, Math.min(samples.length - 1, i))]);
    const [from, to] = axis.steps;
    const centre = cursor?.sample.step ?? (from + to) / 2;
    /** @param {number} factor */
    const zoomBy = (factor) =>
      state.set(zoomed([centre - (centre - from) * factor, centre + (to - centre) * factor]));
    const action = {
      ArrowLeft: () => moveTo(index - stride),
      ArrowRight: () => moveTo(index + stride),
      Home: () => moveTo(0),
      End: () => moveTo(samples.length),
      Escape: () => this.#pointAt(undefined),
      "+": () => zoomBy(0.5),
      "=": () => zoomBy(0.5),
      "-": () => zoomBy(2),
      0: () => state.set(zoomed(null)),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
