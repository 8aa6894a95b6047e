// Metrics of several runs or arms, as one figure.

/** @import { Band, Curve, Figure, Line, Read, View } from "../../charts/types.js" */
/** @import { Arm } from "./arms.js" */
import { lineStyle } from "../../charts/palette.js";
import { place } from "../../charts/placing.js";
import { equallyCoarse, overSeeds } from "./seeds.js";

/**
 * @param {string[]} metrics @param {Arm[]} arms @param {(run: string, metric: string) => boolean} logs
 * @param {Read} read @param {View} view
 * @returns {Promise<Figure>}
 */
export async function overlay(metrics, arms, logs, read, view) {
  const bare = metrics.length === 1;
  const wanted = metrics
    .flatMap((metric) =>
      arms.map((arm) => ({ metric, arm, runs: arm.runs.filter((run) => logs(run.id, metric)) })),
    )
    .filter(({ runs }) => runs.length);
  const loaded = await Promise.all(
    wanted.map(({ metric, runs }) => Promise.all(runs.map((run) => read({ run: run.id, metric })))),
  );
  const averaged = arms.some((arm) => arm.runs.length > 1);
  const { curves, ...placing } = place(loaded.flatMap(equallyCoarse), view, averaged);

  /** @type {Line[]} */
  const lines = [];
  /** @type {Band[]} */
  const bands = [];
  for (const [index, { metric, arm, runs }] of wanted.entries()) {
    // The page's legend gives one look to each arm, so a chart of several metrics needs its own.
    const style = lineStyle(bare ? arm.index : index);
    const label = bare ? arm.label : `${metric}, ${arm.label}`;
    const seeds = curves.splice(0, runs.length);
    if (arm.runs.length === 1) {
      lines.push({ ...seeds[0], ...style, label });
      continue;
    }
    const { mean, edges } = overSeeds(seeds, placing.axis);
    lines.push({ ...mean, ...style, label, seeds: arm.runs.length });
    bands.push({
      label: "lowest to highest seed, around their mean",
      line: label,
      color: style.color,
      edges,
    });
    // The mean passes over a seed that broke, so that seed is drawn by itself, with its marks.
    seeds.forEach((seed, i) => {
      if (!seed.values.every(Number.isFinite))
        lines.push({ ...withFaults(seed), ...style, label: runs[i].name, faint: true });
    });
  }
  return { ...placing, lines, bands, bare };
}

/** A seed as its arm counts it, smoothed, and with the values that are not finite. @param {Curve} seed @returns {Curve} */
function withFaults({ steps, values, x, samples }) {
  const points = [
    ...samples.filter(({ count }) => count).map(({ step, x, trend }) => ({ step, x, value: trend })),
    ...values.flatMap((value, i) => (Number.isFinite(value) ? [] : [{ step: steps[i], x: x[i], value }])),
  ].sort((a, b) => a.step - b.step);
  /** @param {"step" | "x" | "value"} field */
  const column = (field) => points.map((point) => point[field]);
  return { steps: column("step"), x: column("x"), values: column("value"), samples };
}
