// Where a chart shows a run's alerts: only with the points, of one attempt and one rank, that raised them.

/** @import { Span } from "../../charts/types.js" */
/** @import { Alert, Incident, Metric, Source, Timeline } from "../../data/types.js" */

/**
 * A series on a chart. It is `extra` if drawn beside the metric's main line, and has an `attempt` if it is
 * that attempt's alone.
 * @typedef {{metric: string, label: string, sources: Source[], attempt?: number, extra?: boolean}} Shown
 */

/** The alerts on a chart's own metrics, and on every chart the onset of a critical incident. @param {Incident} incident @param {Shown[]} shown @param {Map<string, number>} lowestRanks */
export function spansOf({ alerts, severity, onset_step: onset, title }, shown, lowestRanks) {
  /** @param {Alert} alert @param {Shown} series */
  const reach = (alert, series) => lastOwnStep(alert, series, lowestRanks.get(series.metric));
  /** @type {Span[]} */
  const spans = alerts.flatMap((alert) => {
    const end = alert.state === "firing" ? Infinity : (alert.resolved_step ?? alert.step);
    const own = shown.filter(
      (series) => series.metric === alert.metric && reach(alert, series) >= alert.onset_step,
    );
    return own.map((series) => ({
      from: alert.onset_step,
      to: Math.min(end, reach(alert, series)),
      severity: alert.severity,
      label: series.extra ? `${alert.title} (${series.label})` : alert.title,
      line: series.extra ? series.label : undefined,
    }));
  });
  const first = alerts.find((alert) => alert.onset_step === onset) ?? alerts[0];
  const isOnShow = shown.some((series) => !series.extra && reach(first, series) >= onset);
  if (severity === "critical" && isOnShow && !spans.some(({ from }) => from === onset)) {
    spans.push({ from: onset, to: onset, severity, label: `Onset: ${title}`, elsewhere: true });
  }
  return spans;
}

/**
 * The step up to which a series holds the points that the alert was raised on: those of its attempt, and of the
 * earlier ones that it resumed.
 * @param {Alert} alert @param {Shown} series @param {number | undefined} lowestRank given if a rank was chosen
 */
function lastOwnStep({ attempt, rank, onset_step: onset }, series, lowestRank) {
  if (series.attempt && attempt && series.attempt !== attempt) return -Infinity;
  const own = series.sources.filter(
    (source) =>
      source.attempt <= (attempt ?? Infinity) && source.rank === (rank ?? lowestRank ?? source.rank),
  );
  // An attempt that ran on beside a later one has a gap, where its points were superseded.
  return own
    .toSorted((a, b) => a.from_step - b.from_step)
    .reduce(
      (last, source) => (source.from_step <= last + 1 ? Math.max(last, source.to_step) : last),
      onset - 1,
    );
}

/** A chart shows each metric's lowest rank, which may look fine while another is NaN. @param {Alert[]} alerts those that matter most first @param {Metric[]} metrics */
export function suspectsOf(alerts, metrics) {
  const lowest = new Map(metrics.map(({ name, ranks }) => [name, ranks[0]]));
  const blamed = alerts.flatMap(({ metric, rank }) =>
    metric && rank !== null && rank !== lowest.get(metric) ? [{ metric, rank }] : [],
  );
  return [...new Map(blamed.map((suspect) => [`${suspect.rank} ${suspect.metric}`, suspect])).values()];
}

/** The alert's attempt, if a later one has taken the place of its points. @param {Alert | undefined} alert @param {Timeline} timeline */
export function supersededAttempt(alert, { attempts }) {
  if (!alert?.attempt) return undefined;
  const later = attempts.slice(alert.attempt);
  return later.some(({ first_step: first }) => first !== null && first <= alert.step)
    ? alert.attempt
    : undefined;
}
