// An experiment's runs as arms: which config keys differ, and which runs are seeds of one another.

/** @import { Run } from "../../data/types.js" */
import { distinct, flatten, groupBy } from "../../lib/collections.js";
import { naturalOrder } from "../../lib/format.js";

/** Runs that are drawn as one line. `index` gives its look. @typedef {{label: string, runs: Run[], index: number}} Arm */

/** Stands among the config keys for the group that a run was started in. */
export const RUN_GROUP = "@group";

/** Each config key on which the runs disagree, with every run's value. @param {Run[]} runs */
export function differences(runs) {
  const configs = runs.map((run) => flatten(run.config));
  return distinct(configs.flatMap((config) => [...config.keys()]))
    .map((key) => ({ key, values: configs.map((config) => config.get(key)) }))
    .filter(({ values }) => new Set(values).size > 1);
}

/** Without keys, each run is an arm of its own. @param {Run[]} runs @param {string[]} keys @returns {Arm[]} */
export function armsOf(runs, keys) {
  if (!keys.length) return runs.map((run, index) => ({ label: runLabel(run, runs), runs: [run], index }));
  return [...groupBy(runs, (run) => keys.map((key) => settingOf(run, key)).join(", "))]
    .sort(([a], [b]) => naturalOrder(a, b))
    .map(([label, runs], index) => ({ label, runs, index }));
}

/** @param {Run} run @param {string} key */
function settingOf(run, key) {
  if (key === RUN_GROUP) return run.group ?? "no group";
  const value = flatten(run.config).get(key);
  return value === undefined ? `no ${key}` : `${key} = ${value}`;
}

/** Names need not be unique, and ids are. @param {Run} run @param {Run[]} runs */
export const runLabel = (run, runs) =>
  runs.some((other) => other !== run && other.name === run.name) ? `${run.name} (${run.id})` : run.name;
