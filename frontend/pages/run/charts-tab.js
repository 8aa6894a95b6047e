// The run page's charts: the incident's evidence, the key ones, then every other metric.

/** @import { Plan } from "../../charts/key-charts.js" */
/** @import { Alert, Metric, Timeline } from "../../data/types.js" */
/** @import { Backdrop } from "./figure.js" */
/** @import { RunModel } from "./model.js" */
/** @import { RunState } from "./state.js" */
import { Board } from "../../charts/board.js";
import { chosenCharts } from "../../charts/chosen.js";
import { Gallery, sectionsByPrefix } from "../../charts/gallery.js";
import { keyCharts, metricsOf, singleChart } from "../../charts/key-charts.js";
import { linePanel } from "../../charts/line-chart.js";
import { zoomed } from "../../charts/view.js";
import { viewControls } from "../../charts/view-controls.js";
import { matcher, toggled } from "../../lib/collections.js";
import { h, morph } from "../../lib/dom.js";
import { plural } from "../../lib/format.js";
import { recall, remember } from "../../lib/preferences.js";
import { button, checkbox, iconButton, picker } from "../../ui/controls.js";
import { icon } from "../../ui/icons.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { supersededAttempt, suspectsOf } from "./alert-spans.js";
import { momentsOf, runFigure } from "./figure.js";
import { histogramPanels } from "./histograms.js";
import { leadingIncident } from "./incident-card.js";

const MOST_ATTEMPTS = 5;

export class ChartsTab {
  #toolbar = h("div", { class: "toolbar sticky" });
  #placeholder = h("div");
  #notice = h("div");
  #gallery;
  #histogramPanel;
  #model;
  #state;
  /** What the gallery was last built from. @type {unknown[]} */
  #inputs = [];

  /** @param {string} id @param {RunModel} model @param {RunState} state @param {AbortSignal} signal */
  constructor(id, model, state, signal) {
    this.#model = model;
    this.#state = state;
    const board = new Board(state, signal);
    this.#gallery = new Gallery(board);
    this.#histogramPanel = histogramPanels(id, board, signal);
    this.element = h("div", {}, this.#toolbar, this.#placeholder, this.#notice, this.#gallery.element);
  }

  render() {
    const { run, metrics, incidents, watchers, timeline } = this.#model;
    const view = this.#state.now;
    morph(
      this.#placeholder,
      whenLoaded(metrics, "the metrics", () => null),
    );
    // Alerts decide the order of the charts, so waiting for them avoids a reshuffle.
    if (!run.value || !metrics.value || !(incidents.value || incidents.error)) return;

    const history = timeline.value ?? { events: [], attempts: [] };
    const alerts = incidents.value?.flatMap((incident) => incident.alerts) ?? [];
    const linked = alerts.filter(({ id }) => String(id) === view.alert);
    const attempt = supersededAttempt(linked[0], history);
    const earlier = view.superseded ? history.attempts.slice(0, -1).slice(-MOST_ATTEMPTS) : [];
    const relevant = [...linked, ...alerts].filter(
      (alert) => supersededAttempt(alert, history) === attempt || alert.attempt === attempt,
    );
    /** @type {Backdrop} */
    const backdrop = {
      run: run.value.id,
      incidents: incidents.value ?? [],
      thresholds: [...alerts.filter(isFiring), ...(watchers.value?.watchers ?? [])].flatMap(
        (source) => source.thresholds,
      ),
      moments: momentsOf(history),
      rank: view.rank,
      lowestRanks: new Map(
        view.rank === null ? [] : metrics.value.map(({ name, ranks }) => [name, ranks[0]]),
      ),
      suspects: view.rank === null ? suspectsOf(relevant, metrics.value) : [],
      attempt,
      earlier: earlier.map(({ number }) => number).filter((number) => number !== attempt),
    };

    // The run itself changes every second, and the charts need not be rebuilt for that.
    const inputs = [
      metrics.value,
      this.#model.media.value,
      view,
      JSON.stringify([backdrop, run.value.config, this.#pins]),
    ];
    if (inputs.every((input, i) => input === this.#inputs[i])) return;
    this.#inputs = inputs;
    const hasCharts = metrics.value.length > 0 || Boolean(this.#model.media.value?.histograms.length);
    morph(this.#toolbar, hasCharts && this.#controls(metrics.value, history));
    morph(this.#notice, attempt && this.#attemptNotice(linked[0]));
    this.#showCharts(metrics.value, keyCharts(metrics.value, run.value.config), backdrop);
  }

  /** @param {Alert} alert */
  #attemptNotice({ attempt, title }) {
    return h(
      "p",
      { class: "attempt-notice", role: "note" },
      icon("info"),
      h(
        "span",
        {},
        `These charts show attempt ${attempt}, which raised “${title}” and has since been superseded.`,
      ),
      button("Show the run as it is now", () => this.#state.set({ alert: "", ...zoomed(null) })),
    );
  }

  /** @param {Metric[]} metrics @param {Plan[]} keyPlans @param {Backdrop} backdrop */
  #showCharts(metrics, keyPlans, backdrop) {
    const { search, alert: linked } = this.#state.now;
    const matches = matcher(search);
    const pins = this.#pins;
    const firing = backdrop.incidents.flatMap((incident) => incident.alerts).filter(isFiring);
    const incident = leadingIncident(backdrop.incidents, linked);
    const leading = incident?.alerts.find(({ id }) => String(id) === linked) ?? incident?.alerts[0];
    const evidence = [leading, incident?.signals[0], ...(leading?.thresholds ?? [])].map(
      (source) => source?.metric,
    );
    /** @param {Plan} plan */
    const severityOf = (plan) =>
      /** @type {const} */ (["critical", "warning"]).find((severity) =>
        firing.some((alert) => alert.severity === severity && metricsOf(plan).includes(alert.metric ?? "")),
      );
    /** @param {Plan} plan */
    const isEvidence = (plan) => metricsOf(plan).some((name) => evidence.includes(name));

    // A metric that is drawn as a band, or beside others, gets a chart of its own when searched for.
    const covered = new Set(
      keyPlans.flatMap((plan) => (search ? (plan.lines.length === 1 ? plan.lines : []) : metricsOf(plan))),
    );
    const names = metrics.map(({ name }) => name).filter((name) => matches(name));
    const alerting = new Set([leading?.metric, ...firing.map(({ metric }) => metric)]);
    /** @param {string} name */
    const isPinned = (name) => pins.includes(singleChart(name).key);
    /** @param {string} name */
    const isPromoted = (name) => isPinned(name) || (alerting.has(name) && !covered.has(name));
    const first = [
      ...keyPlans.filter((plan) => [plan.title, ...metricsOf(plan)].some(matches)),
      ...names.filter(isPromoted).map(singleChart),
    ].sort((a, b) => Number(isEvidence(b)) - Number(isEvidence(a)));
    const others = sectionsByPrefix(names.filter((name) => !covered.has(name) && !isPromoted(name)));

    const histograms = (this.#model.media.value?.histograms ?? []).filter((name) => matches(name));

    /** @param {Plan | string | {histogram: string}} item */
    const toPanel = (item) => {
      if (typeof item === "object" && "histogram" in item)
        return this.#histogramPanel(item.histogram, backdrop);
      const plan = typeof item === "string" ? singleChart(item) : item;
      const { key, title } = plan;
      const pin = () => this.#togglePin(key);
      const actions =
        plan.actions ?? iconButton("pin", `Pin ${title}`, pin, { "aria-pressed": pins.includes(key) });
      return linePanel({ key, title, severity: severityOf(plan), actions }, (read, view) =>
        runFigure(plan, backdrop, read, view),
      );
    };
    this.#gallery.show(
      [
        chosenCharts(
          this.#state,
          metrics.map(({ name }) => name),
        ),
        {
          key: "pinned",
          title: "Pinned",
          items: first.filter(({ key }) => pins.includes(key)),
          whole: true,
        },
        {
          key: "key",
          title: "Key metrics",
          items: first.filter(({ key }) => !pins.includes(key)),
          whole: true,
        },
        { key: "histograms", title: "Histograms", items: histograms.map((histogram) => ({ histogram })) },
        ...others,
      ],
      toPanel,
      metrics.length
        ? emptyState(
            "No metric matches",
            `None of this run's ${plural(metrics.length, "metric")} has that name.`,
          )
        : emptyState("No metrics yet", "Charts appear as soon as the run logs a point."),
    );
  }

  /** @param {Metric[]} metrics @param {Timeline} timeline */
  #controls(metrics, { attempts }) {
    const state = this.#state;
    const ranks = [...new Set(metrics.flatMap((metric) => metric.ranks))].sort((a, b) => a - b);
    const rank = picker(
      "Rank",
      [["", "Lowest rank"], ...ranks.map((number) => pair(`${number}`, `Rank ${number}`))],
      `${state.now.rank ?? ""}`,
      (value) => state.set({ rank: value ? Number(value) : null }),
    );
    return viewControls(
      state,
      metrics.map(({ name }) => name),
      ranks.length > 1 && rank,
      attempts.length > 1 &&
        checkbox("Superseded attempts", state.now.superseded, (superseded) => state.set({ superseded })),
    );
  }

  /** Pins are remembered for the whole project, whose runs tend to log the same metrics. @returns {string[]} */
  get #pins() {
    return JSON.parse(recall(`pins.${this.#model.run.value?.project}`) ?? "[]");
  }

  /** @param {string} key */
  #togglePin(key) {
    remember(`pins.${this.#model.run.value?.project}`, JSON.stringify(toggled(this.#pins, key)));
    this.render();
  }
}

/** @param {Alert} alert */
const isFiring = (alert) => alert.state === "firing";

/** @param {string} value @param {string} label @returns {[string, string]} */
const pair = (value, label) => [value, label];
