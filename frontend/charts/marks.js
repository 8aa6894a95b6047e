// What a chart draws besides its curves: alerts, events, levels, and values that are not finite.

/** @import { Scale } from "./scale.js" */
/** @import { Level, Line, Moment, Span } from "./types.js" */
/** @import { XAxis } from "./x-axis.js" */
import { formatNumber } from "../lib/format.js";
import { stretches } from "./curves.js";
import { themeValue } from "./palette.js";
import { escapeLabel } from "./plotly.js";

/** Checkpoints get no line, since they are frequent and would bury the curve. */
export const MOMENTS = {
  annotation: { symbol: "circle", glyph: "●", dash: "dot" },
  checkpoint: { symbol: "diamond", glyph: "◆", dash: null },
  restart: { symbol: "triangle-right", glyph: "▶", dash: "4px,3px" },
  request: { symbol: "square", glyph: "■", dash: "dot" },
};
export const NON_FINITE = [
  { value: Number.NaN, symbol: "x-thin", glyph: "×", height: 0.97 },
  { value: Infinity, symbol: "triangle-up", glyph: "▲", height: 0.97 },
  { value: -Infinity, symbol: "triangle-down", glyph: "▼", height: 0.03 },
];
/** Marks of one kind that fall in the same one of this many columns would overlap, and are drawn once. */
const COLUMNS = 60;
const MARKERS = { type: "scatter", mode: "markers", cliponaxis: false };

/** @param {Line[]} lines @param {XAxis} axis @param {[number, number]} yRange */
export function nonFiniteMarks(lines, axis, [low, high]) {
  const faulty = lines.filter((line) => !line.seeds && !line.values.every(Number.isFinite));
  const colors = new Set(lines.map((line) => line.color).filter((color) => color !== "muted"));
  return NON_FINITE.flatMap(({ value, symbol, height }) =>
    faulty.flatMap((line) => {
      const all = line.x.filter((_, i) => Object.is(line.values[i], value));
      const x = thinned(all, (position) => position, axis);
      // Among several lines, the colour says whose value it was.
      const color = themeValue(colors.size > 1 ? line.color : "critical");
      const marker = { symbol, color, size: 7, line: { color, width: 1.5 } };
      const y = x.map(() => low + (high - low) * height);
      const name = formatNumber(value);
      return x.length ? [{ ...MARKERS, name, x, y, marker }] : [];
    }),
  );
}

/** @param {Span[]} spans @param {XAxis} axis */
export function spanShapes(spans, axis) {
  const [first, last] = axis.steps;
  const place = axis.placeWithin;
  const visible = spans.filter((span) => !span.line && span.from <= last && span.to >= first);
  const shades = worstStretches(visible.filter((span) => !span.elsewhere && !axis.turnsBack)).map(
    ({ from, to, severity }) => ({
      ...upright("rect", place(from), place(to)),
      name: severity,
      fillcolor: themeValue(`${severity}-mark`),
      opacity: 0.1,
      line: { width: 0 },
    }),
  );
  const begun = visible.filter((span) => span.from >= first);
  const onsets = thinned(begun, (span) => place(span.from), axis).map(({ from, severity, elsewhere }) => ({
    ...upright("line", place(from), place(from)),
    name: "onset",
    opacity: 0.8,
    line: { color: themeValue(`${severity}-mark`), width: 1, dash: elsewhere ? "dot" : "solid" },
  }));
  return [...shades, ...onsets];
}

/**
 * An alert's own points, outlined where a shade would also cover healthy ones.
 * @param {Span[]} spans @param {Line[]} lines @param {XAxis} axis @param {Scale} scale
 */
export const haloTraces = (spans, lines, axis, scale) =>
  spans.flatMap(({ from, to, severity, elsewhere, line: label }) => {
    const line = lines.find((line) => (label ? line.label === label : axis.turnsBack && !line.faint));
    if (!line || elsewhere) return [];
    /** @param {number} _ @param {number} i */
    const own = (_, i) => line.steps[i] >= from && line.steps[i] <= to;
    const [x, heights] = [line.x.filter(own), line.values.filter(own).map(scale.forward)];
    const color = themeValue(`${severity}-mark`);
    const look = { opacity: 0.25, line: { color, width: 8 }, marker: { color, size: 10 } };
    const y = heights.map((height) => (Number.isFinite(height) ? height : null));
    return [{ type: "scatter", mode: x.length > 1 ? "lines" : "markers", name: severity, x, y, ...look }];
  });

/** Says where an arm's mean is of fewer than all its seeds, if there is room. @param {Line[]} lines @param {XAxis} axis @param {Scale} scale */
export const seedCounts = (lines, { range: [low, high] }, scale) =>
  lines.flatMap(({ seeds: all, samples, color }) => {
    const inView = all ? samples.filter(({ x }) => x >= low && x <= high) : [];
    return stretches(inView, (sample) => sample.seeds).flatMap((stretch) => {
      const [{ x, trend, seeds }, end] = [stretch[0], stretch[stretch.length - 1]];
      const y = scale.forward(trend);
      if (seeds === all || !Number.isFinite(y) || end.x - x < (high - low) / 40) return [];
      const anchor = { x, y, xanchor: x > high - (high - low) / 5 ? "right" : "left", yanchor: "bottom" };
      return [{ ...anchor, yshift: 5, text: `${seeds} of ${all} seeds`, ...labelLook(color) }];
    });
  });

/** @param {string} color */
const labelLook = (color) => ({
  showarrow: false,
  font: { size: 10, color: themeValue(color) },
  bgcolor: themeValue("label-backing"),
  borderpad: 0,
});

/** Spans cut so that none overlap, the worse one winning, since stacked shades would bury the curve. @param {Span[]} spans */
function worstStretches(spans) {
  const edges = [...new Set(spans.flatMap(({ from, to }) => [from, to]))].sort((a, b) => a - b);
  return edges.slice(1).flatMap((to, i) => {
    const from = edges[i];
    const covering = spans.filter((span) => span.from <= from && span.to >= to);
    const severity = ["critical", "warning", "info"].find((name) =>
      covering.some((span) => span.severity === name),
    );
    return severity ? [{ from, to, severity }] : [];
  });
}

/** Small symbols along the foot of the plot. @param {Moment[]} moments @param {XAxis} axis @param {[number, number]} yRange */
export function momentMarks(moments, axis, [low]) {
  const color = themeValue("muted");
  const kinds = Object.entries(MOMENTS).flatMap(([kind, { symbol, dash }]) => {
    const places = moments.filter((moment) => moment.kind === kind).map(({ step }) => axis.place(step));
    const x = thinned(places, (position) => position, axis);
    return x.length ? [{ name: kind, x, symbol, dash }] : [];
  });
  return {
    traces: kinds.map(({ name, x, symbol }) => ({
      ...MARKERS,
      name,
      x,
      y: x.map(() => low),
      marker: { symbol, color, size: 5, opacity: 0.7 },
    })),
    shapes: kinds.flatMap(({ name, x, dash }) =>
      dash
        ? x.map((at) => ({ ...upright("line", at, at), name, opacity: 0.6, line: { color, width: 1, dash } }))
        : [],
    ),
  };
}

/** A level beyond the axis is named at the edge, with an arrow. @param {Level[]} levels @param {Scale} scale @param {[number, number]} yRange */
export function levelMarks(levels, scale, [low, high]) {
  /** @type {{shapes: object[], annotations: object[]}} */
  const marks = { shapes: [], annotations: [] };
  /** @type {number[]} */
  const labelledAt = [];
  for (const { value, label } of levels) {
    const share = (scale.forward(value) - low) / (high - low);
    if (!Number.isFinite(share)) continue;
    const y = Math.max(0, Math.min(1, share));
    const onPaper = { xref: "paper", yref: "paper" };
    if (y === share) {
      const line = { color: themeValue("muted"), width: 1, dash: "5px,4px" };
      marks.shapes.push({ ...onPaper, type: "line", name: "level", x0: 0, x1: 1, y0: y, y1: y, line });
    }
    if (labelledAt.some((other) => Math.abs(other - y) < 0.1)) continue;
    labelledAt.push(y);
    const arrow = share > 1 ? "↑ " : share < 0 ? "↓ " : "";
    const text = escapeLabel(`${arrow}${label}: ${formatNumber(value, 3)}`);
    const anchor = { x: 0, y, xanchor: "left", yanchor: y > 0.85 ? "top" : "bottom" };
    marks.annotations.push({ ...onPaper, ...anchor, text, ...labelLook("muted") });
  }
  return marks;
}

/** @param {"line" | "rect"} type @param {number} x0 @param {number} x1 */
const upright = (type, x0, x1) => ({ type, x0, x1, yref: "paper", y0: 0, y1: 1, layer: "below" });

/**
 * The first item in each column of the axis.
 * @template Item
 * @param {Item[]} items @param {(item: Item) => number} positionOf @param {XAxis} axis
 */
function thinned(items, positionOf, { range: [low, high] }) {
  const taken = new Set();
  return items.filter((item) => {
    const column = ((positionOf(item) - low) / (high - low)) * COLUMNS;
    return (
      column >= 0 && column <= COLUMNS && !taken.has(Math.floor(column)) && taken.add(Math.floor(column))
    );
  });
}
