// Turns a figure into Plotly's traces and layout.

/** @import { Scale } from "./scale.js" */
/** @import { Band, Figure, Line, View } from "./types.js" */
/** @import { XAxis } from "./x-axis.js" */
import { extent, smooth } from "./curves.js";
import { levelMarks, momentMarks, nonFiniteMarks, spanShapes } from "./marks.js";
import { themeValue } from "./palette.js";
import { escapeLabel } from "./plotly.js";
import { quantile } from "./scale.js";
import { labelled } from "./x-axis.js";

/** The same for every chart whose labels fit, so that charts line up. */
const MARGIN = { l: 50, r: 16, t: 8, b: 22, pad: 3, autoexpand: false };
const DIGIT_WIDTH = 6.6;
/** Each of these spares Plotly a measurement, which would make the browser lay out the page in mid-draw. */
const UNMEASURED_AXIS = { automargin: false, tickangle: 0, ticklabeloverflow: "allow" };
/** Fewer points than this are drawn as they are. */
const LEAST_TO_SMOOTH = 40;

/**
 * @param {Figure} figure
 * @param {{axis: XAxis, scale: Scale, view: View, width: number, height: number}} options
 */
export function toPlot(figure, { axis, scale, view, width, height }) {
  const { lines, bands = [], spans = [], moments = [], levels = [] } = figure;
  const yRange = fitRange(figure, scale, view.clipOutliers);
  const xTicks = axis.ticks(Math.max(2, Math.floor(width / 100)));
  const yTicks = labelled(scale.ticks(...yRange).filter(Number.isFinite));
  const events = momentMarks(moments, axis, yRange);
  const limits = levelMarks(levels, scale, yRange);
  const axisStyle = { ...UNMEASURED_AXIS, type: "linear", zeroline: false, gridcolor: themeValue("grid") };

  return {
    data: [
      ...bands.map((band) => bandTrace(band, axis, scale)),
      ...lines.flatMap((line) => lineTraces(line, axis, scale, view.smoothing)),
      ...nonFiniteMarks(lines, axis, yRange),
      ...events.traces,
    ],
    layout: {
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
      shapes: [...spanShapes(spans, axis), ...events.shapes, ...limits.shapes],
      annotations: limits.annotations,
    },
  };
}

/** The values that decide a chart's scale. @param {Figure} figure */
export const valuesOf = ({ lines }) =>
  /** @type {number[]} */ ([]).concat(...lines.map((line) => line.values));

/** Shows every finite point unless asked not to, and any level that would not flatten them. @param {Figure} figure @param {Scale} scale @param {boolean} clipOutliers @returns {[number, number]} */
function fitRange({ lines, bands = [], levels = [] }, scale, clipOutliers) {
  const curves = [...lines, ...bands.flatMap((band) => [band.low, band.high])];
  const heights = curves.map((curve) => {
    const all = curve.values.map(scale.forward);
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

/** How a line is drawn: its logged values first, and perhaps their moving average. @param {Line} line @param {Scale} scale @param {number} smoothing */
export function strokesOf(line, scale, smoothing) {
  const heights = line.values.map(scale.forward);
  if (line.faint) return [{ heights, width: 1, opacity: 0.5 }];
  if (!smoothing || line.exact || heights.length < LEAST_TO_SMOOTH)
    return [{ heights, width: 1.5, opacity: 1 }];
  return [
    { heights, width: 1, opacity: 0.35 },
    { heights: smooth(heights, smoothing), width: 1.6, opacity: 1 },
  ];
}

/** @param {Line} line @param {XAxis} axis @param {Scale} scale @param {number} smoothing */
function lineTraces(line, axis, scale, smoothing) {
  const strokes = strokesOf(line, scale, smoothing);
  const x = axis.positions(line);
  const y = strokes[0].heights;
  const color = themeValue(line.color);
  /** @type {object[]} */
  const traces = strokes.map(({ heights, width, opacity }) => ({
    type: "scatter",
    mode: "lines",
    name: escapeLabel(line.label),
    x,
    y: heights.map((height) => (Number.isFinite(height) ? height : null)),
    opacity,
    line: { color, width, dash: line.dash ?? "solid" },
  }));

  // A point with no finite neighbour has no line to show it.
  /** @param {number} _ @param {number} i */
  const alone = (_, i) => Number.isFinite(y[i]) && !Number.isFinite(y[i - 1]) && !Number.isFinite(y[i + 1]);
  if (y.some(alone)) {
    const dots = { x: x.filter(alone), y: y.filter(alone), marker: { color, size: 5 }, cliponaxis: false };
    traces.push({ type: "scatter", mode: "markers", name: escapeLabel(line.label), ...dots });
  }
  return traces;
}

/** One polygon, since the two edges need not share their steps. @param {Band} band @param {XAxis} axis @param {Scale} scale */
function bandTrace({ label, color, low, high }, axis, scale) {
  /** @param {Band["low"]} edge */
  const corners = (edge) =>
    axis.positions(edge).map((position, i) => [position, scale.forward(edge.values[i])]);
  const outline = [...corners(high), ...corners(low).reverse()].filter((point) =>
    point.every(Number.isFinite),
  );
  return {
    type: "scatter",
    mode: "none",
    name: escapeLabel(label),
    x: outline.map(([x]) => x),
    y: outline.map(([, y]) => y),
    fill: "toself",
    fillcolor: themeValue(color),
    opacity: 0.14,
  };
}
