// Shows on stored runs' charts where a draft rule would have fired.

/** @import { Panel } from "../../charts/types.js" */
/** @import { Definition, Metric, Run, Trial } from "../../data/types.js" */
import { Board } from "../../charts/board.js";
import { linePanel } from "../../charts/line-chart.js";
import { lineStyle } from "../../charts/palette.js";
import { place } from "../../charts/placing.js";
import { CHART_FIELDS } from "../../charts/view.js";
import { incidents, rules } from "../../data/alerting.js";
import { runs } from "../../data/api.js";
import { describeError } from "../../data/http.js";
import { query } from "../../lib/address.js";
import { arrange, h, morph } from "../../lib/dom.js";
import { formatCount } from "../../lib/format.js";
import { paced } from "../../lib/timing.js";
import { ViewState } from "../../lib/view-state.js";
import { button } from "../../ui/controls.js";
import { card, note } from "../../ui/layout.js";
import { inWordsOf } from "../../ui/problems.js";
import { pickRuns } from "../../ui/run-picker.js";
import { outcome } from "../../ui/trial-words.js";

const RUNS_AT_FIRST = 4;
const MOST_JUDGED_RUNS = 20;
const MOST_LINES = 4;
const MOST_SUGGESTIONS = 300;

/** @typedef {{run: Run, metrics: Metric[]}} Subject */

export class Backtest {
  #summary = h("div");
  #charts = h("div", { class: "chart-grid" });
  element = h("div", { class: "stack" }, this.#summary, this.#charts);
  /** Names to suggest in the form. @type {string[]} */
  metricNames = [];
  /** @type {Subject[] | undefined} */
  #subjects;
  /** @type {Board} */
  #board;
  #draft;
  #onRunsLoaded;

  /**
   * @param {() => {name: string, definition: Definition, isOff: boolean} | null} draft null while it is incomplete
   * @param {{onRunsLoaded: () => void, fields: Element, signal: AbortSignal}} editor
   */
  constructor(draft, { onRunsLoaded, fields, signal }) {
    // Rules judge raw values.
    const state = new ViewState({ ...CHART_FIELDS, smooth: 0 }, () => this.#board.redraw());
    this.#board = new Board(state, signal);
    this.#draft = draft;
    this.#onRunsLoaded = onRunsLoaded;
    /** Tries the draft again, soon. */
    this.refresh = paced(
      () => this.#run().catch((error) => this.#say(inWordsOf(describeError(error), fields), true)),
      400,
      signal,
    );
    this.#say("Loading runs…");
    this.refresh();
  }

  async #run() {
    if (!this.#subjects) {
      this.#subjects = await loadSubjects();
      const names = this.#subjects.flatMap(({ metrics }) => metrics.map(({ name }) => name));
      this.metricNames = [...new Set(names)].slice(0, MOST_SUGGESTIONS);
      this.#onRunsLoaded();
    }
    const subjects = this.#subjects;
    const draft = this.#draft();
    if (!subjects.length) return this.#say("There are no runs to try it on.");
    if (!draft) return this.#say("Choose a metric and a limit to see where the rule would have fired.");

    // A rule that is off is tried as if it were on, since that is what its reader wants to know.
    const trials = await rules.backtest(
      draft.name,
      { ...draft.definition, enabled: true },
      subjects.map(({ run }) => run.id),
    );
    const tried = subjects.map(({ run }, i) => ({ run, trial: trials[i] }));
    const firedFirst = tried.toSorted(
      (a, b) => Math.sign(b.trial.alerts.length) - Math.sign(a.trial.alerts.length),
    );
    const panels = firedFirst.flatMap(({ run, trial }) => toPanel(run, draft.definition, trial));
    this.#say(outcome(trials, draft.isOff), false, panels);
  }

  /** @param {string} message @param {boolean} [isProblem] @param {Panel<any>[]} [panels] */
  #say(message, isProblem = false, panels = []) {
    /** @param {string[]} ids */
    const choose = (ids) => {
      query.set({ run: ids });
      this.#subjects = undefined;
      this.refresh();
    };
    const pick = button("Choose runs", () =>
      pickRuns(this.#subjects?.map(({ run }) => run.id) ?? [], choose),
    );
    const text = h("span", { role: "status", class: isProblem && "fault" }, message);
    morph(this.#summary, card("Backtest", pick, note(text)));
    this.#board.keepOnly(panels);
    arrange(
      this.#charts,
      panels.map((panel) => this.#board.card(panel)),
    );
  }
}

/** The runs that the address names, or else the latest. @returns {Promise<Subject[]>} */
async function loadSubjects() {
  const named = query.all("run");
  const ids = named.length ? named : await judgedRuns();
  const found = await runs.list(ids.length ? { id: ids } : { sort: "-created", limit: RUNS_AT_FIRST });
  return Promise.all(found.map(async (run) => ({ run, metrics: await runs.metrics(run.id) })));
}

/** A tuning that answers a false alarm is tried on that run, and on those where the rule was right. */
async function judgedRuns() {
  if (!query.get("answering")) return [];
  const real = await incidents.list({ rule: query.get("edit"), verdict: "real", limit: MOST_JUDGED_RUNS });
  return [query.get("answering"), ...real.map(({ run }) => run)];
}

/**
 * No chart if the rule was not tried on the run.
 * @param {Run} run @param {Definition} definition @param {Trial} trial @returns {Panel<any>[]}
 */
function toPanel(run, { when = {} }, { outcome, alerts: findings, metrics }) {
  const blamed = findings.flatMap(({ metric }) => metric ?? []);
  const against = typeof when.to_metric === "string" ? [when.to_metric] : [];
  const shown = [...new Set([...blamed, ...metrics, ...against])].slice(0, MOST_LINES);
  if (outcome !== "tried" || !shown.length) return [];

  const limits =
    when.type === "threshold" ? ["above", "below"].filter((key) => typeof when[key] === "number") : [];
  const levels = limits.map((label) => ({ value: Number(when[label]), label, essential: true }));
  const spans = findings.map(({ onset_step, resolved_step, severity, message }) => ({
    from: onset_step,
    to: resolved_step ?? Infinity,
    severity,
    label: message,
  }));
  const result = findings.length ? `first at step ${formatCount(findings[0].step)}` : "quiet";
  const heading = { key: run.id, title: `${run.name}: ${result}`, severity: findings[0]?.severity };
  const panel = linePanel(heading, async (read, view) => {
    const series = await Promise.all(shown.map((metric) => read({ run: run.id, metric })));
    const { curves, ...placing } = place(series, view);
    const lines = curves.map((curve, i) => ({ ...curve, ...lineStyle(i), label: shown[i] }));
    return { ...placing, lines, spans, levels };
  });
  return [panel];
}
