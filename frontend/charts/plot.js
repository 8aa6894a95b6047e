// Turns a figure into Plotly's traces and layout.

/** @import { Scale } from "./scale.js" */
/** @import { Band, Figure, Line, View } from "./types.js" */
/** @import { XAxis } from "./x-axis.js" */
import { extent, stretches } from "./curves.js";
import { haloTraces, levelMarks, momentMarks, nonFiniteMarks, seedCounts, spanShapes } from "./marks.js";
import { themeValue } from "./palette.js";
import { escapeLabel } from "./plotly.js";
import { quantile } from "./scale.js";
import { labelled } from "./x-axis.js";

/** The same for every chart whose labels fit, so that charts line up. */
const MARGIN = { l: 50, r: 16, t: 8, b: 22, pad: 3, autoexpand: false };
/** In a saved image's legend, where lines have Plotly's default rank of 1000. */
const AFTER_LINES = 1001;
const DIGIT_WIDTH = 6.6;
/** Each of these spares Plotly a measurement, which would make the browser lay out the page in mid-draw. */
const UNMEASURED_AXIS = { automargin: false, tickangle: 0, ticklabeloverflow: "allow" };

/**
 * @param {Figure} figure
 * @param {{axis: XAxis, scale: Scale, view: View, width: number, height: number}} options
 */
export function toPlot(figure, { axis, scale, view, width, height }) {
  const { lines, bands = [], spans = [], moments = [], levels = [] } = figure;
  const yRange = fitRange(figure, axis, scale, view.clipOutliers);
  const events = momentMarks(moments, axis, yRange);
  const limits = levelMarks(levels, scale, yRange);

  return {
    data: [
      ...bands.map((band, i) => bandTrace(band, scale, i === 0)),
      ...haloTraces(spans, lines, axis, scale),
      ...lineTraces(lines, scale),
      ...nonFiniteMarks(lines, axis, yRange),
      ...events.traces,
    ].map((trace) => ({ showlegend: false, ...trace })),
    layout: {
      ...frameOf({ axis, scale, yRange, width, height }),
      shapes: [...spanShapes(spans, axis), ...events.shapes, ...limits.shapes],
      annotations: [...limits.annotations, ...seedCounts(lines, axis, scale)],
    },
  };
}

/** The axes and margins that all panels share. @param {{axis: XAxis, scale: Scale, yRange: [number, number], width: number, height: number}} options */
export function frameOf({ axis, scale, yRange, width, height }) {
  const xTicks = axis.ticks(Math.max(2, Math.floor(width / 100)));
  const yTicks = labelled(scale.ticks(...yRange).filter(Number.isFinite));
  const axisStyle = { ...UNMEASURED_AXIS, type: "linear", zeroline: false, gridcolor: themeValue("grid") };
  return {
    width,
    height,
    margin: {
      ...MARGIN,
      l: Math.max(MARGIN.l, ...yTicks.map(([, label]) => 6 + DIGIT_WIDTH * label.length)),
    },
    font: { family: themeValue("font"), size: 11, color: themeValue("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: false,
    // On a touch screen a drag has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: {
      ...axisStyle,
      range: [...axis.range],
      showgrid: false,
      tickvals: xTicks.map(([position]) => position),
      ticktext: xTicks.map(([, label]) => label),
    },
    yaxis: {
      ...axisStyle,
      range: yRange,
      fixedrange: true,
      tickvals: yTicks.map(([value]) => scale.forward(value)),
      ticktext: yTicks.map(([, label]) => label),
    },
  };
}

/** The values that decide a chart's scale. @param {Figure} figure */
export const valuesOf = ({ lines }) =>
  /** @type {number[]} */ ([]).concat(...lines.map((line) => line.values));

/** Shows every finite point unless asked not to, and any level that would not flatten them. @param {Figure} figure @param {XAxis} axis @param {Scale} scale @param {boolean} clipOutliers @returns {[number, number]} */
function fitRange({ lines, bands = [], levels = [] }, { range }, scale, clipOutliers) {
  /** @param {number} x */
  const inView = (x) => x >= range[0] && x <= range[1];
  const curves = [
    ...lines.map(({ values, x }) => values.filter((_, i) => inView(x[i]))),
    ...bands.map(({ edges }) => edges.filter(({ x }) => inView(x)).flatMap(({ low, high }) => [low, high])),
  ];
  const heights = curves.map((values) => {
    const all = values.map(scale.forward);
    if (!clipOutliers) return all;
    const sorted = new Float64Array(all.filter(Number.isFinite)).sort();
    return [quantile(sorted, 0.03), quantile(sorted, 0.97)];
  });
  const data = extent(heights) ?? [0, 1];
  const reach = data[1] - data[0] || Math.abs(data[0]) || 1;
  const shown = levels
    .map((level) => ({ ...level, height: scale.forward(level.value) }))
    .filter(({ height, essential }) => essential || (height > data[0] - reach && height < data[1] + reach));
  const [low, high] = extent([data, shown.map((level) => level.height)]) ?? data;
  const flat = high - low <= Math.abs(high) * 1e-10;
  const pad = flat ? Math.abs(high) * 0.1 || 1 : (high - low) * 0.08;
  return [low - pad, high + pad];
}

/**
 * How a line is drawn: its logged values and, unless that is the same, their average on top.
 * @param {Line} line @param {Scale} scale @param {Line[]} among all of the chart's lines
 */
export function strokesOf({ steps, x, values, samples, faint, exact }, scale, among) {
  const logged = { steps, x, heights: values.map(scale.forward) };
  if (faint) return [{ ...logged, width: 1, opacity: 0.4 }];
  const isPlain =
    samples.length === values.length && samples.every(({ trend }, i) => Object.is(trend, values[i]));
  if (exact || isPlain) return [{ ...logged, width: 1.5, opacity: 1 }];
  const average = {
    steps: samples.map((sample) => sample.step),
    x: samples.map((sample) => sample.x),
    heights: samples.map((sample) => scale.forward(sample.trend)),
  };
  // Logged values fade as lines are added, since they pile up.
  const opacity = 0.26 / among.filter((line) => !line.faint && !line.exact).length ** 0.75;
  return [
    { ...logged, width: 1, opacity },
    { ...average, width: 1.7, opacity: 1 },
  ];
}

/** No line's average lies under another's logged values. @param {Line[]} lines @param {Scale} scale */
function lineTraces(lines, scale) {
  const traces = lines.flatMap((line) => {
    const strokes = strokesOf(line, scale, lines);
    const [color, name] = [themeValue(line.color), escapeLabel(line.label)];
    const drawn = strokes.map(({ x, heights, width, opacity }, i) => ({
      type: "scatter",
      mode: "lines",
      name,
      showlegend: i === strokes.length - 1,
      x: x.map(orGap),
      y: heights.map(orGap),
      opacity,
      line: { color, width, dash: line.dash ?? "solid" },
    }));

    // A point with no finite neighbour has no line to show it.
    const { x, heights: y } = strokes[0];
    /** @param {number} _ @param {number} i */
    const alone = (_, i) => Number.isFinite(y[i]) && !Number.isFinite(y[i - 1]) && !Number.isFinite(y[i + 1]);
    const dots = { x: x.filter(alone), y: y.filter(alone), marker: { color, size: 5 }, cliponaxis: false };
    return dots.x.length
      ? [...drawn, { type: "scatter", mode: "markers", name, opacity: 1, ...dots }]
      : drawn;
  });
  return traces.sort((a, b) => a.opacity - b.opacity);
}

/** @param {number} value */
const orGap = (value) => (Number.isFinite(value) ? value : null);

/** A polygon for each stretch in which both edges are known. @param {Band} band @param {Scale} scale @param {boolean} showlegend */
function bandTrace({ label, color, edges }, scale, showlegend) {
  const columns = edges.map(({ x, low, high }) => [x, scale.forward(high), scale.forward(low)]);
  /** @param {number[]} column */
  const isKnown = (column) => column.every(Number.isFinite);
  const outline = stretches(columns, isKnown)
    .filter(([column]) => isKnown(column))
    .flatMap((known) => [[null, null], ...known, ...known.map(([x, , low]) => [x, low]).reverse()])
    .slice(1);
  return {
    type: "scatter",
    mode: "none",
    name: escapeLabel(label),
    showlegend,
    legendrank: AFTER_LINES,
    x: outline.map(([x]) => x),
    y: outline.map(([, y]) => y),
    fill: "toself",
    fillcolor: themeValue(color),
    opacity: 0.16,
  };
}
