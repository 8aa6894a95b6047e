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
  /** @param {Run} a @param {Run} b */
  const inOrder = (a, b) => keys.reduce((order, key) => order || compareSettings(a, b, key), 0);
  const arms = groupBy(runs, (run) => keys.map((key) => settingOf(run, key)).join(", "));
  return [...arms]
    .sort(([, [a]], [, [b]]) => inOrder(a, b))
    .map(([label, runs], index) => ({ label, runs, index }));
}

/** Numbers go by size, as their texts do not: 0.0003 is before 0.001. @param {Run} a @param {Run} b @param {string} key */
function compareSettings(a, b, key) {
  const [x, y] = [a, b].map((run) => Number(flatten(run.config).get(key) || Number.NaN));
  return +Number.isNaN(x) - +Number.isNaN(y) || x - y || naturalOrder(settingOf(a, key), settingOf(b, key));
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
