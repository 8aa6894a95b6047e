// One metric of several runs or arms, as one figure.

/** @import { Band, Figure, Line, Read } from "../../charts/types.js" */
/** @import { Arm } from "./arms.js" */
import { lineStyle } from "../../charts/palette.js";
import { overSeeds } from "./arms.js";

/**
 * @param {string} metric @param {Arm[]} arms @param {(run: string) => boolean} logsIt @param {Read} read
 * @returns {Promise<Figure>}
 */
export async function overlay(metric, arms, logsIt, read) {
  const seeds = arms.map((arm) => arm.runs.filter((run) => logsIt(run.id)));
  const series = await equallyCoarse(
    seeds.flat().map((run) => run.id),
    metric,
    read,
  );

  /** @type {Line[]} */
  const lines = [];
  /** @type {Band[]} */
  const bands = [];
  arms.forEach(({ label }, index) => {
    const style = lineStyle(index);
    const own = series.splice(0, seeds[index].length);
    if (own.length === 1) lines.push({ ...own[0], ...style, label });
    if (own.length <= 1) return;
    const { mean, low, high } = overSeeds(own);
    lines.push({ ...mean, ...style, label });
    bands.push({ label: "min to max", color: style.color, low, high });
    // The mean passes over a seed that broke, so that seed is drawn by itself, with its marks.
    own.forEach((seed, i) => {
      if (seed.values.every(Number.isFinite)) return;
      lines.push({ ...seed, ...style, label: seeds[index][i].name, faint: true });
    });
  });
  return { lines, bands };
}

/** Thinned with the same buckets, since otherwise a long run would look noisier or smoother than a short one. @param {string[]} runs @param {string} metric @param {Read} read */
async function equallyCoarse(runs, metric, read) {
  const natural = await Promise.all(runs.map((run) => read({ run, metric })));
  const bucketWidth = Math.max(0, ...natural.map((series) => series.bucketWidth));
  return Promise.all(
    natural.map((series, i) =>
      series.bucketWidth === bucketWidth ? series : read({ run: runs[i], metric, bucketWidth }),
    ),
  );
}
