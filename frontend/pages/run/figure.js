// Builds a run chart's figure: its series, with the run's alerts, thresholds and events in place.

/** @import { Plan } from "../../charts/key-charts.js" */
/** @import { Band, Curve, Figure, Level, Line, Moment, Read, View } from "../../charts/types.js" */
/** @import { Incident, Threshold, Timeline } from "../../data/types.js" */
import { interpolate } from "../../charts/curves.js";
import { metricsOf } from "../../charts/key-charts.js";
import { lineStyle } from "../../charts/palette.js";
import { place } from "../../charts/placing.js";
import { humanize } from "../../lib/format.js";
import { spansOf } from "./alert-spans.js";

const MOST_SUSPECTS = 3;

/**
 * @typedef {object} Backdrop what all of a run's charts have in common
 * @property {string} run
 * @property {Incident[]} incidents
 * @property {Threshold[]} thresholds
 * @property {Moment[]} moments
 * @property {number | null} rank null for each metric's lowest
 * @property {Map<string, number>} lowestRanks by metric, if a rank was chosen
 * @property {{metric: string, rank: number}[]} suspects ranks that an alert blames, and that would not be shown
 * @property {number | undefined} attempt a superseded attempt to show in place of the current line
 * @property {number[]} earlier attempts to show behind it
 */
/**
 * A series to read. One that only gives a band has no `look`.
 * @typedef {{metric: string, label: string, rank: number | null, attempt?: number, extra?: boolean, look?: Omit<Line, keyof Curve | "label">}} Wanted
 */

/** @param {Plan} plan @param {Backdrop} backdrop @param {Read} read @param {View} view @returns {Promise<Figure>} */
export async function runFigure(plan, backdrop, read, view) {
  const { run, incidents, thresholds, moments, lowestRanks } = backdrop;
  /** @param {Wanted} one */
  const load = async (one) => ({
    ...one,
    ...(await read({ run, metric: one.metric, rank: one.rank, attempt: one.attempt })),
  });
  const { curves, ...placing } = place(await Promise.all(wantedFor(plan, backdrop).map(load)), view);
  const lines = curves.flatMap((curve) => (curve.look ? [{ ...curve, ...curve.look }] : []));
  const main = new Map(curves.filter(({ extra }) => !extra).map((curve) => [curve.metric, curve]));
  /** @param {string} metric */
  const samplesOf = (metric) => main.get(metric)?.samples ?? [];

  const own = metricsOf(plan);
  /** A threshold may only repeat a limit that the run logs. @param {number} value */
  const isDrawn = (value) =>
    lines.some(
      ({ exact, values }) => exact && Math.abs(values[values.length - 1] - value) <= Math.abs(value) / 100,
    );
  return {
    ...placing,
    lines,
    bands: plan.bands?.map((band) => ({
      line: band.around,
      color: lineStyle(plan.lines.indexOf(band.around)).color,
      ...("deviation" in band
        ? deviationBand(samplesOf(band.around), samplesOf(band.deviation))
        : rangeBand(samplesOf(band.low), samplesOf(band.high))),
    })),
    spans: incidents.flatMap((incident) => spansOf(incident, curves, lowestRanks)),
    levels: levelsOf(
      plan,
      thresholds.filter(({ metric, value }) => own.includes(metric) && !isDrawn(Number(value))),
    ),
    moments,
  };
}

/** @param {Plan} plan @param {Backdrop} backdrop @returns {Wanted[]} */
function wantedFor(plan, { rank, suspects, attempt, earlier }) {
  const { lines, limits = [] } = plan;
  /** @param {string} metric @param {Wanted["look"]} [look] */
  const main = (metric, look) => ({ metric, label: metric, rank, attempt, look });
  return [
    ...lines.flatMap((metric) =>
      earlier.map((number) => ({
        ...main(metric, { color: "muted", faint: true }),
        label: `${metric}, attempt ${number}`,
        attempt: number,
        extra: true,
      })),
    ),
    ...lines.map((metric, i) => main(metric, lineStyle(i))),
    ...suspects
      .filter(({ metric }) => metricsOf(plan).includes(metric))
      .slice(0, MOST_SUSPECTS)
      .map(({ metric, rank }, i) => ({
        ...main(metric, lineStyle(lines.length + i)),
        label: `${metric}, rank ${rank}`,
        rank,
        extra: true,
      })),
    ...limits.map((metric) => main(metric, { color: "muted", dash: "dash", exact: true })),
    ...metricsOf(plan)
      .filter((metric) => !lines.includes(metric) && !limits.includes(metric))
      .map((metric) => main(metric)),
  ];
}

/** @param {Timeline} timeline @returns {Moment[]} */
export function momentsOf({ events, attempts }) {
  /** @type {Moment[]} */
  const moments = [];
  for (const { number, first_step: step } of attempts.slice(1)) {
    if (step !== null) moments.push({ step, kind: "restart", label: `Restart: attempt ${number}` });
  }
  for (const { kind, step, text } of events) {
    if (step === null || kind === "status" || kind === "alert") continue;
    if (kind === "annotation") moments.push({ step, kind, label: text ?? "" });
    else if (kind === "expected_change")
      moments.push({ step, kind: "annotation", label: `Expected change ${text}` });
    else if (kind === "checkpoint") moments.push({ step, kind, label: `Checkpoint ${text ?? ""}` });
    else moments.push({ step, kind: "request", label: `${humanize(kind)}${text ? `: ${text}` : ""}` });
  }
  return moments;
}

/** @param {Plan} plan @param {Threshold[]} thresholds @returns {Level[]} */
function levelsOf({ levels = [] }, thresholds) {
  const all = [...levels, ...thresholds.map(({ value, label }) => ({ value: Number(value), label }))];
  /** @param {Level} a @param {Level} b */
  const same = (a, b) => a.value === b.value || a.label === b.label;
  return all.filter((level, i) => all.findIndex((other) => same(level, other)) === i);
}

/** @typedef {Curve["samples"]} Samples */

/** @param {Samples} centre @param {Samples} deviation @returns {Pick<Band, "label" | "edges">} */
function deviationBand(centre, deviation) {
  const widthAt = reader(deviation, "trend");
  const edges = centre.map(({ step, x, trend }) => ({
    x,
    low: trend - widthAt(step),
    high: trend + widthAt(step),
  }));
  return { label: "± std", edges };
}

/** @param {Samples} lows @param {Samples} highs @returns {Pick<Band, "label" | "edges">} */
function rangeBand(lows, highs) {
  const highAt = reader(highs, "high");
  return { label: "min to max", edges: lows.map(({ step, x, low }) => ({ x, low, high: highAt(step) })) };
}

/** @param {Samples} samples @param {"trend" | "high"} field @returns {(step: number) => number} */
function reader(samples, field) {
  const [steps, values] = [samples.map(({ step }) => step), samples.map((sample) => sample[field])];
  return (step) => interpolate(steps, values, step);
}
