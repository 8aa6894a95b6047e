// Whether an arm meets a bar such as "+100 on 2 of 3 seeds", and why not.

/** @import { Gain, Run } from "../../data/types.js" */
import { formatCount, formatSigned, plural } from "../../lib/format.js";

/** A seed with a `flaw` does not count, whatever its gain. @typedef {{run: Run, reply?: Gain, gain: number, flaw: string}} Seed */

/** @param {Run} run @param {Gain | undefined} reply @param {number} last how many points are averaged @returns {Seed} */
export function seedOf(run, reply, last) {
  return { run, reply, gain: Number(reply?.gain ?? Number.NaN), flaw: flawOf(run, reply, last) };
}

/** @param {Run} run @param {Gain | undefined} reply @param {number} last */
function flawOf({ status, step, worst_alert: alert }, reply, last) {
  if (reply && reply.broke_at !== null) return `went non-finite at step ${formatCount(reply.broke_at)}`;
  if (status === "failed" || status === "lost") {
    return `${status === "lost" ? "was lost" : "crashed"}${step === null ? "" : ` at step ${formatCount(step)}`}`;
  }
  if (alert?.severity === "critical") return `is critical: ${alert.title}`;
  if (!reply) return "has not logged it";
  return reply.count > last ? "" : `has ${plural(reply.count, "point")}, and needs ${formatCount(last + 1)}`;
}

/** @param {number} gain @param {number | null} bar */
export const reaches = (gain, bar) => bar !== null && (bar < 0 ? gain <= bar : gain >= bar);

/** @param {Seed[]} seeds @param {number} bar @param {number | null} need by default, more than half */
export function verdictOf(seeds, bar, need) {
  const needed = need === null ? Math.floor(seeds.length / 2) + 1 : Math.max(1, Math.ceil(need));
  const reaching = seeds.filter(({ gain }) => reaches(gain, bar));
  const passed = reaching.filter(({ flaw }) => !flaw).length;
  const reasons =
    needed > seeds.length
      ? ["The arm has too few seeds"]
      : reaching.filter(({ flaw }) => flaw).map(({ run, flaw }) => `${run.name} ${flaw}`);
  return {
    met: passed >= needed,
    tally: `${formatSigned(bar)} on ${passed} of ${plural(seeds.length, "seed")}, needs ${formatCount(needed)}`,
    reasons: passed >= needed ? [] : reasons,
  };
}
