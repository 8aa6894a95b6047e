// Shows on stored runs' charts where a draft rule would have fired.

/** @import { Panel } from "../../charts/types.js" */
/** @import { Definition, Finding, Metric, Run } from "../../data/types.js" */
import { Board } from "../../charts/board.js";
import { linePanel } from "../../charts/line-chart.js";
import { lineStyle } from "../../charts/palette.js";
import { place } from "../../charts/placing.js";
import { CHART_FIELDS } from "../../charts/view.js";
import { rules, runs } from "../../data/api.js";
import { describeError } from "../../data/http.js";
import { query } from "../../lib/address.js";
import { arrange, h, morph } from "../../lib/dom.js";
import { formatCount, plural } from "../../lib/format.js";
import { paced } from "../../lib/timing.js";
import { ViewState } from "../../lib/view-state.js";
import { button } from "../../ui/controls.js";
import { card, note } from "../../ui/layout.js";
import { pickRuns } from "../../ui/run-picker.js";

const RUNS_AT_FIRST = 4;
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
   * @param {() => {name: string, definition: Definition} | null} draft null while it is incomplete
   * @param {() => void} onRunsLoaded @param {AbortSignal} signal
   */
  constructor(draft, onRunsLoaded, signal) {
    // Rules judge raw values.
    const state = new ViewState({ ...CHART_FIELDS, smooth: 0 }, () => this.#board.redraw());
    this.#board = new Board(state, signal);
    this.#draft = draft;
    this.#onRunsLoaded = onRunsLoaded;
    /** Tries the draft again, soon. */
    this.refresh = paced(
      () => this.#run().catch((error) => this.#say(describeError(error), true)),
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

    const results = await rules.backtest(
      draft.name,
      draft.definition,
      subjects.map(({ run }) => run.id),
    );
    /** @param {Subject} subject */
    const findingsOf = ({ run }) => results.find((result) => result.run === run.id)?.alerts ?? [];
    const fired = subjects.filter((subject) => findingsOf(subject).length);
    const times = plural(results.flatMap(({ alerts }) => alerts).length, "time");
    const tried = plural(subjects.length, "run");
    const panels = await Promise.all(
      [...new Set([...fired, ...subjects])].map((subject) => toPanel(subject, draft, findingsOf(subject))),
    );
    const summary = fired.length
      ? `It would have fired ${times}, on ${fired.length} of ${tried}.`
      : `It would not have fired on ${subjects.length > 1 ? "any of these" : "this"} ${tried}.`;
    this.#say(summary, false, panels.flat());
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
  const ids = query.all("run");
  const found = (await runs.list({ id: ids })).sort((a, b) => b.created - a.created);
  const chosen = ids.length ? found : found.slice(0, RUNS_AT_FIRST);
  return Promise.all(chosen.map(async (run) => ({ run, metrics: await runs.metrics(run.id) })));
}

/**
 * No chart if the run lacks what the rule reads.
 * @param {Subject} subject @param {{name: string, definition: Definition}} draft @param {Finding[]} findings
 * @returns {Promise<Panel<any>[]>}
 */
async function toPanel({ run, metrics }, { name, definition: { when = {} } }, findings) {
  const blamed = findings.flatMap(({ metric }) => metric ?? []);
  const named = metrics.filter((metric) => isRead(metric, when)).map((metric) => metric.name);
  const isTuning = !when.type || when.type === name;
  const watched =
    isTuning && !blamed.length
      ? (await runs.watchers(run.id)).find(({ rule }) => rule === name)?.metrics
      : [];
  const shown = [...new Set([...blamed, ...named, ...(watched ?? [])])].slice(0, MOST_LINES);
  if (!shown.length) return [];

  const limits =
    when.type === "threshold" ? ["above", "below"].filter((key) => typeof when[key] === "number") : [];
  const levels = limits.map((label) => ({ value: Number(when[label]), label, essential: true }));
  const spans = findings.map(({ onset_step, resolved_step, severity, message }) => ({
    from: onset_step,
    to: resolved_step ?? Infinity,
    severity,
    label: message,
  }));
  const outcome = findings.length ? `first at step ${formatCount(findings[0].step)}` : "quiet";
  const heading = { key: run.id, title: `${run.name}: ${outcome}`, severity: findings[0]?.severity };
  const panel = linePanel(heading, async (read, view) => {
    const series = await Promise.all(shown.map((metric) => read({ run: run.id, metric })));
    const { curves, ...placing } = place(series, view);
    const lines = curves.map((curve, i) => ({ ...curve, ...lineStyle(i), label: shown[i] }));
    return { ...placing, lines, spans, levels };
  });
  return [panel];
}

/** Whether a condition, or any part of a joined one, reads the metric. @param {Metric} metric @param {Record<string, unknown>} when @returns {boolean} */
function isRead(metric, when) {
  if (Array.isArray(when.of)) return when.of.some((part) => isRead(metric, part));
  const pattern = String(when.metric ?? "")
    .replace(/[.+?^${}()|[\]\\]/g, "\\$&")
    .replace(/\*+/g, ".*");
  const byRole = metric.role !== null && [when.role, when.to_role].includes(metric.role);
  return byRole || metric.name === when.to_metric || new RegExp(`^${pattern}$`).test(metric.name);
}
