// Builds a run chart's figure: its series, with the run's alerts, thresholds and events in place.

/** @import { Band, Figure, Level, Line, Moment, Read, Span } from "../../charts/types.js" */
/** @import { Series } from "../../data/series.js" */
/** @import { Alert, Incident, Metric, Threshold, Timeline } from "../../data/types.js" */
/** @import { Plan } from "../../charts/key-charts.js" */
import { interpolate } from "../../charts/curves.js";
import { metricsOf } from "../../charts/key-charts.js";
import { lineStyle } from "../../charts/palette.js";

const MOST_SUSPECTS = 3;

/**
 * @typedef {object} Backdrop what all of a run's charts have in common
 * @property {string} run
 * @property {Incident[]} incidents
 * @property {Threshold[]} thresholds
 * @property {Moment[]} moments
 * @property {number | null} rank null for each metric's lowest
 * @property {{metric: string, rank: number}[]} suspects ranks that an alert blames, and that would not be shown
 * @property {number[]} attempts earlier attempts to show behind the current line
 */

/** @param {Plan} plan @param {Backdrop} backdrop @param {Read} read @returns {Promise<Figure>} */
export async function runFigure(
  plan,
  { run, incidents, thresholds, moments, rank, suspects, attempts },
  read,
) {
  /** @param {string} metric @param {number} [attempt] */
  const series = (metric, attempt) => read({ run, metric, rank, attempt });
  /** @param {string} metric */
  const styleOf = (metric) => lineStyle(plan.lines.indexOf(metric));
  /** @param {Promise<Series>} points @param {Omit<Line, "steps" | "values" | "x">} look @returns {Promise<Line>} */
  const line = async (points, look) => ({ ...(await points), ...look });

  const lines = [
    ...plan.lines.flatMap((metric) =>
      attempts.map((number) =>
        line(series(metric, number), { label: `${metric}, attempt ${number}`, color: "muted", faint: true }),
      ),
    ),
    ...plan.lines.map((metric) => line(series(metric), { label: metric, ...styleOf(metric) })),
    ...suspects
      .filter(({ metric }) => plan.lines.includes(metric))
      .slice(0, MOST_SUSPECTS)
      .map((suspect, i) =>
        line(read({ run, ...suspect }), {
          label: `${suspect.metric}, rank ${suspect.rank}`,
          ...lineStyle(plan.lines.length + i),
        }),
      ),
    ...(plan.limits ?? []).map((metric) =>
      line(series(metric), { label: metric, color: "muted", dash: "dash", exact: true }),
    ),
  ];
  const bands = (plan.bands ?? []).map(async (band) => {
    const { color } = styleOf(band.around);
    if ("deviation" in band) {
      return deviationBand(color, ...(await Promise.all([series(band.around), series(band.deviation)])));
    }
    const [low, high] = await Promise.all([series(band.low), series(band.high)]);
    return { label: "min to max", color, low, high };
  });

  const own = metricsOf(plan);
  const [loadedLines, loadedBands] = await Promise.all([Promise.all(lines), Promise.all(bands)]);
  /** A threshold may only repeat a limit that the run logs. @param {number} value */
  const isDrawn = (value) =>
    loadedLines.some(
      ({ exact, values }) => exact && Math.abs(values[values.length - 1] - value) <= Math.abs(value) / 100,
    );
  return {
    lines: loadedLines,
    bands: loadedBands,
    spans: incidents.flatMap((incident) => spansOf(incident, own)),
    levels: levelsOf(
      plan,
      thresholds.filter(({ metric, value }) => own.includes(metric) && !isDrawn(Number(value))),
    ),
    moments,
  };
}

/** A chart shows each metric's lowest rank, which may look fine while another is NaN. @param {Alert[]} alerts @param {Metric[]} metrics */
export function suspectsOf(alerts, metrics) {
  const blaming = alerts.filter(({ rank }) => rank !== null);
  return metrics.flatMap(({ name, ranks }) =>
    ranks
      .slice(1)
      .filter((rank) => blaming.some((alert) => alert.metric === name && alert.rank === rank))
      .map((rank) => ({ metric: name, rank })),
  );
}

/** @param {Timeline} timeline @returns {Moment[]} */
export function momentsOf({ events, attempts }) {
  /** @type {Moment[]} */
  const moments = [];
  for (const { number, first_step: step } of attempts.slice(1)) {
    if (step !== null) moments.push({ step, kind: "restart", label: `Restart: attempt ${number}` });
  }
  for (const { kind, step, text } of events) {
    if (step === null || kind === "status") continue;
    if (kind === "annotation") moments.push({ step, kind, label: text ?? "" });
    else if (kind === "checkpoint") moments.push({ step, kind, label: `Checkpoint ${text ?? ""}` });
    else moments.push({ step, kind: "request", label: `Asked to ${kind.replace("_request", "")}` });
  }
  return moments;
}

/** The alerts on a chart's own metrics, and on every chart the onset of a critical incident. @param {Incident} incident @param {string[]} own */
function spansOf({ alerts, severity, onset_step, title }, own) {
  /** @type {Span[]} */
  const spans = alerts
    .filter(({ metric }) => metric !== null && own.includes(metric))
    .map((alert) => ({
      from: alert.onset_step,
      to: alert.state === "firing" ? null : (alert.resolved_step ?? alert.step),
      severity: alert.severity,
      label: alert.title,
    }));
  if (severity === "critical" && !spans.some(({ from }) => from === onset_step)) {
    spans.push({ from: onset_step, to: onset_step, severity, label: `Onset: ${title}`, elsewhere: true });
  }
  return spans;
}

/** @param {Plan} plan @param {Threshold[]} thresholds @returns {Level[]} */
function levelsOf({ levels = [] }, thresholds) {
  const all = [...levels, ...thresholds.map(({ value, label }) => ({ value: Number(value), label }))];
  /** @param {Level} a @param {Level} b */
  const same = (a, b) => a.value === b.value || a.label === b.label;
  return all.filter((level, i) => all.findIndex((other) => same(level, other)) === i);
}

/** @param {string} color @param {Series} centre @param {Series} deviation @returns {Band} */
function deviationBand(color, centre, deviation) {
  const widths = centre.steps.map((step) => interpolate(deviation.steps, deviation.values, step));
  /** @param {1 | -1} side */
  const edge = (side) => ({ ...centre, values: centre.values.map((value, i) => value + side * widths[i]) });
  return { label: "± std", color, low: edge(-1), high: edge(1) };
}
