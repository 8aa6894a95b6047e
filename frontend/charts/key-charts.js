// Which charts a run gets first, decided by its metrics' roles.

/** @import { Level, Panel } from "./types.js" */
/** @import { Metric } from "../data/types.js" */
import { groupBy } from "../lib/collections.js";

/**
 * What one chart shows, by metric name.
 * @typedef {object} Plan
 * @property {string} key
 * @property {string} title
 * @property {string[]} lines
 * @property {string[]} [limits] drawn dashed
 * @property {({around: string, deviation: string} | {around: string, low: string, high: string})[]} [bands]
 * @property {Level[]} [levels]
 * @property {Panel["actions"]} [actions]
 */

/**
 * The charts in order, by role. A deviation or a range becomes a band around the line that it belongs to.
 * @type {{title: string, lines: string[], limits?: string[], deviation?: string, range?: [string, string]}[]}
 */
const LAYOUT = [
  {
    title: "Reward shaping",
    lines: ["reward_before_shaping", "reward_after_shaping"],
    deviation: "reward_std",
  },
  { title: "Reward", lines: ["reward"], deviation: "reward_std", range: ["reward_min", "reward_max"] },
  { title: "Evaluation reward", lines: ["eval_reward"] },
  {
    title: "Q values",
    lines: ["q_mean"],
    limits: ["v_min", "v_max"],
    deviation: "q_std",
    range: ["q_min", "q_max"],
  },
  { title: "KL from the reference", lines: ["reference_kl"] },
  { title: "Gradient norm", lines: ["grad_norm"] },
  { title: "Loss", lines: ["loss", "eval_loss"] },
  { title: "Largest log-ratio", lines: ["max_log_ratio"], limits: ["log_ratio_limit"] },
  { title: "KL per update", lines: ["update_kl"] },
  { title: "Sampler and trainer mismatch", lines: ["mismatch_kl"] },
  { title: "Critic loss", lines: ["critic_loss"] },
  { title: "Policy loss", lines: ["policy_loss"] },
  { title: "Q range", lines: ["q_max", "q_min"], limits: ["v_min", "v_max"] },
  { title: "Targets and the C51 support", lines: ["target_max", "target_min"], limits: ["v_min", "v_max"] },
  { title: "C51 coverage and edge mass", lines: ["support_coverage", "edge_mass"] },
  { title: "Clamp and clip fractions", lines: ["clamp_fraction", "clip_fraction"] },
  { title: "Entropy", lines: ["entropy"] },
  { title: "Entropy, negated", lines: ["negated_entropy"] },
  { title: "Loss components", lines: ["loss_component"] },
  { title: "Reward components", lines: ["reward_component"] },
  { title: "Groups with no reward spread", lines: ["zero_std_fraction"] },
  { title: "Length", lines: ["length"] },
  { title: "Truncated fraction", lines: ["truncated_fraction"] },
  { title: "Learning rate", lines: ["learning_rate"] },
  { title: "Loss scale", lines: ["loss_scale"] },
  { title: "Skipped updates", lines: ["skipped_update"] },
  { title: "Input scale", lines: ["input_scale"] },
  { title: "Throughput", lines: ["throughput"] },
  { title: "GPU utilisation", lines: ["gpu_utilization"] },
  { title: "GPU memory", lines: ["gpu_memory"] },
  { title: "GPU temperature", lines: ["gpu_temperature"] },
  { title: "GPU power", lines: ["gpu_power"] },
];
/** Further metrics of a role get charts of their own among the other metrics. */
const MOST_LINES = 8;

/** @param {Metric[]} metrics @param {Record<string, unknown>} config @returns {Plan[]} */
export function keyCharts(metrics, config) {
  const byRole = groupBy(metrics, (metric) => metric.role);
  /** @param {(string | undefined)[]} roles */
  const named = (roles) => roles.flatMap((role) => byRole.get(role ?? "") ?? []).map(({ name }) => name);
  const unboundDeviations = metrics
    .filter(({ name, role }) => !role && /std/i.test(name))
    .map(({ name }) => name);
  const shown = new Set();

  return LAYOUT.flatMap(({ title, lines: lineRoles, limits: limitRoles = [], deviation, range }) => {
    const lines = named(lineRoles)
      .filter((name) => !shown.has(name))
      .slice(0, MOST_LINES);
    if (!lines.length) return [];
    const bands = lines.flatMap((around) => {
      const [low, high] = (range ?? []).map((role) => partner(around, lines, named([role])));
      const spread =
        deviation && (namesake(around, unboundDeviations) ?? partner(around, lines, named([deviation])));
      // Q is judged against its bounds, so its extremes matter most. A reward's extremes are often just 0 and 1.
      const ranges = low && high ? [{ around, low, high }] : [];
      const spreads = spread ? [{ around, deviation: spread }] : [];
      return (limitRoles.length ? [...ranges, ...spreads] : [...spreads, ...ranges]).slice(0, 1);
    });
    const levels = limitRoles
      .filter((role) => !byRole.has(role) && Number.isFinite(config[role]))
      .map((role) => ({ value: Number(config[role]), label: role, essential: true }));
    const plan = { key: `role:${lineRoles[0]}`, title, lines, limits: named(limitRoles), bands, levels };
    for (const name of metricsOf(plan)) shown.add(name);
    return [plan];
  });
}

/** @param {string} metric @returns {Plan} */
export const singleChart = (metric) => ({ key: `metric:${metric}`, title: metric, lines: [metric] });

/** @param {Plan} plan */
export const metricsOf = ({ lines, limits = [], bands = [] }) => [
  ...new Set([...lines, ...limits, ...bands.flatMap(Object.values)]),
];

/** The candidate that goes with `line`: the only one there is, or else its namesake. @param {string} line @param {string[]} lines @param {string[]} candidates */
const partner = (line, lines, candidates) =>
  lines.length === 1 && candidates.length === 1 ? candidates[0] : namesake(line, candidates);

/** `reward_before_std` for `reward_before_mean`. @param {string} line @param {string[]} candidates */
const namesake = (line, candidates) => candidates.find((candidate) => subject(candidate) === subject(line));

/** A name without the word for its statistic. @param {string} name */
const subject = (name) =>
  name.toLowerCase().replace(/mean|average|avg|std(dev)?|min(imum)?|max(imum)?|[^\p{L}\p{N}]/gu, "");
