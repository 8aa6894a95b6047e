// An experiment's runs as arms: which config keys differ, and the mean and spread over an arm's seeds.

/** @import { Series } from "../../data/series.js" */
/** @import { Run } from "../../data/types.js" */
import { interpolate } from "../../charts/curves.js";
import { distinct, flatten, groupBy } from "../../lib/collections.js";
import { naturalOrder } from "../../lib/format.js";

/** Runs that are drawn as one line. @typedef {{label: string, runs: Run[]}} Arm */

/** Each config key on which the runs disagree, with every run's value. @param {Run[]} runs */
export function differences(runs) {
  const configs = runs.map((run) => flatten(run.config));
  return distinct(configs.flatMap((config) => [...config.keys()]))
    .map((key) => ({ key, values: configs.map((config) => config.get(key)) }))
    .filter(({ values }) => new Set(values).size > 1);
}

/** Without a key, each run is an arm of its own. @param {Run[]} runs @param {string} key @returns {Arm[]} */
export function armsOf(runs, key) {
  if (!key) return runs.map((run) => ({ label: runLabel(run, runs), runs: [run] }));
  return [...groupBy(runs, (run) => flatten(run.config).get(key))]
    .map(([value, runs]) => ({ label: value === undefined ? `no ${key}` : `${key} = ${value}`, runs }))
    .sort((a, b) => naturalOrder(a.label, b.label));
}

/** Names need not be unique, and ids are. @param {Run} run @param {Run[]} runs */
export const runLabel = (run, runs) =>
  runs.some((other) => other !== run && other.name === run.name) ? `${run.name} (${run.id})` : run.name;

/**
 * The mean, lowest and highest of the seeds that have a finite value at each step.
 * @param {Series[]} seeds
 */
export function overSeeds(seeds) {
  const steps = [...new Set(seeds.flatMap((seed) => seed.steps))].sort((a, b) => a - b);
  const samples = steps.map((step) =>
    seeds.map((seed) => interpolate(seed.steps, seed.values, step)).filter(Number.isFinite),
  );
  const known = samples.filter((values) => values.length);
  const knownSteps = steps.filter((_, i) => samples[i].length);
  /** @param {(values: number[]) => number} statistic */
  const curve = (statistic) => ({ steps: knownSteps, values: known.map(statistic), x: null });
  return {
    mean: curve((values) => values.reduce((sum, value) => sum + value / values.length, 0)),
    low: curve((values) => Math.min(...values)),
    high: curve((values) => Math.max(...values)),
  };
}
