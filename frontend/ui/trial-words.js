// What a backtest showed, and what it could not show.

/** @import { Trial } from "../data/types.js" */
import { plural } from "../lib/format.js";

/** @param {Trial[]} all @param {boolean} isOff */
export function outcome(all, isOff) {
  /** @param {Trial["outcome"]} wanted */
  const that = (wanted) => all.filter((trial) => trial.outcome === wanted);
  if (that("not_replayable").length) {
    return "This rule follows the clock and the run's status, not its points, so it cannot be tried on stored runs.";
  }
  const [lacking, outside, failed] = [that("missing_inputs"), that("out_of_scope"), that("error")];
  const missing = [...new Set(lacking.flatMap((trial) => trial.missing))].join(", ");
  const sentences = [
    isOff && "The rule is off, and is tried here as if it were on.",
    firings(that("tried")),
    lacking.length && `It cannot judge ${plural(lacking.length, "run")}, for lack of ${missing}.`,
    outside.length && `Its scope leaves out ${plural(outside.length, "run")}.`,
    failed.length && `It failed on ${plural(failed.length, "run")}.`,
    ...againstVerdicts(all),
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @param {Trial[]} tried */
function firings(tried) {
  if (!tried.length) return "";
  const fired = tried.filter((trial) => trial.alerts.length);
  const times = plural(fired.flatMap((trial) => trial.alerts).length, "time");
  if (fired.length)
    return `It would have fired ${times}, on ${fired.length} of ${plural(tried.length, "run")}.`;
  return `It would not have fired on ${tried.length > 1 ? `any of ${tried.length} runs` : "1 run"}.`;
}

/** @param {Trial[]} all */
export function againstVerdicts(all) {
  const judged = all.flatMap(({ run_name, judged }) => judged.map((incident) => ({ run_name, ...incident })));
  const real = judged.filter(({ verdict }) => verdict === "real");
  const unwanted = judged.filter(({ verdict }) => verdict !== "real");
  const lost = real
    .filter(({ still_fires }) => !still_fires)
    .map(({ run_name, title }) => `${title} in ${run_name}`);
  const quiet = unwanted.filter(({ still_fires }) => !still_fires).length;
  return [
    unwanted.length &&
      `It would have spared you ${quiet} of ${plural(unwanted.length, "incident")} marked false or expected.`,
    real.length &&
      (lost.length
        ? `It would lose what was marked real: ${lost.join("; ")}.`
        : "It keeps all that was marked real."),
  ];
}
