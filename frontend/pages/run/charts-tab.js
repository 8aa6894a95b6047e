// The run page's charts: the incident's evidence, the key ones, then every other metric.

/** @import { Board } from "../../charts/board.js" */
/** @import { Panel } from "../../charts/types.js" */
/** @import { Alert, Metric, Timeline } from "../../data/types.js" */
/** @import { Params } from "../../lib/address.js" */
/** @import { Backdrop } from "./figure.js" */
/** @import { Plan } from "../../charts/key-charts.js" */
/** @import { RunModel } from "./model.js" */
import { Gallery, sectionsByPrefix } from "../../charts/gallery.js";
import { keyCharts, metricsOf, singleChart } from "../../charts/key-charts.js";
import { viewControls } from "../../charts/view-controls.js";
import { query } from "../../lib/address.js";
import { matcher, toggled } from "../../lib/collections.js";
import { h, morph } from "../../lib/dom.js";
import { plural } from "../../lib/format.js";
import { recall, remember } from "../../lib/preferences.js";
import { checkbox, inline, picker, searchBox } from "../../ui/controls.js";
import { emptyState, whenLoaded } from "../../ui/states.js";
import { momentsOf, runFigure, suspectsOf } from "./figure.js";
import { leadingIncident } from "./incident-card.js";

const MOST_X_METRICS = 100;
const MOST_ATTEMPTS = 5;
/** Names of metrics that count work done, which make good x axes and are offered first. */
const COUNTER = /token|epoch|sample|frame|episode|step|iter|flop/i;

export class ChartsTab {
  #toolbar = h("div", { class: "toolbar sticky" });
  #placeholder = h("div");
  #gallery;
  #model;
  #board;
  /** What the gallery was last built from. @type {unknown[]} */
  #inputs = [];

  /** @param {RunModel} model @param {Board} board */
  constructor(model, board) {
    this.#model = model;
    this.#board = board;
    this.#gallery = new Gallery(board);
    this.element = h("div", {}, this.#toolbar, this.#placeholder, this.#gallery.element);
  }

  render() {
    const { run, metrics, incidents, watchers, timeline } = this.#model;
    morph(
      this.#placeholder,
      whenLoaded(metrics, "the metrics", () => null),
    );
    // Alerts decide the order of the charts, so waiting for them avoids a reshuffle.
    if (!run.value || !metrics.value || !(incidents.value || incidents.error)) return;

    const history = timeline.value ?? { events: [], attempts: [] };
    const alerts = incidents.value?.flatMap((incident) => incident.alerts) ?? [];
    const earlier = history.attempts.slice(0, -1).slice(-MOST_ATTEMPTS);
    /** @type {Backdrop} */
    const backdrop = {
      run: run.value.id,
      incidents: incidents.value ?? [],
      thresholds: [...alerts.filter(isFiring), ...(watchers.value ?? [])].flatMap(
        (source) => source.thresholds,
      ),
      moments: momentsOf(history),
      rank: query.number("rank"),
      suspects: query.get("rank") ? [] : suspectsOf(alerts, metrics.value),
      attempts: query.get("superseded") ? earlier.map(({ number }) => number) : [],
    };

    // The run itself changes every second, and the charts need not be rebuilt for that.
    const inputs = [metrics.value, location.search, JSON.stringify([backdrop, run.value.config, this.#pins])];
    if (inputs.every((input, i) => input === this.#inputs[i])) return;
    this.#inputs = inputs;
    morph(this.#toolbar, metrics.value.length > 0 && this.#controls(metrics.value, history));
    this.#showCharts(metrics.value, keyCharts(metrics.value, run.value.config), backdrop);
  }

  /** @param {Metric[]} metrics @param {Plan[]} keyPlans @param {Backdrop} backdrop */
  #showCharts(metrics, keyPlans, backdrop) {
    const search = query.get("search");
    const matches = matcher(search);
    const pins = this.#pins;
    const firing = backdrop.incidents.flatMap((incident) => incident.alerts).filter(isFiring);
    const incident = leadingIncident(backdrop.incidents, query.get("alert"));
    const leading = incident?.alerts[0];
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

    /** @param {Plan | string} item @returns {Panel} */
    const toPanel = (item) => {
      const plan = typeof item === "string" ? singleChart(item) : item;
      return {
        key: plan.key,
        title: plan.title,
        severity: severityOf(plan),
        pin: { pinned: pins.includes(plan.key), toggle: () => this.#togglePin(plan.key) },
        figure: (read) => runFigure(plan, backdrop, read),
      };
    };
    this.#gallery.show(
      [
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
    const board = this.#board;
    const ranks = [...new Set(metrics.flatMap((metric) => metric.ranks))].sort((a, b) => a - b);
    const names = metrics.map(({ name }) => name);
    const xMetrics = [...new Set([...names.filter((name) => COUNTER.test(name)), ...names])].slice(
      0,
      MOST_X_METRICS,
    );
    const xAxis = picker(
      "X axis",
      [["", "Step"], ["time", "Time"], ...xMetrics.map((name) => pair(`metric:${name}`, name))],
      board.view.x,
      (x) => board.setView({ x }),
    );
    const rank = picker(
      "Rank",
      [["", "Lowest rank"], ...ranks.map((number) => pair(`${number}`, `Rank ${number}`))],
      query.get("rank"),
      (value) => this.#update({ rank: value }),
    );
    return [
      searchBox("Search metrics", query.get("search"), (search) => this.#update({ search })),
      inline("X axis", xAxis),
      ranks.length > 1 && rank,
      attempts.length > 1 &&
        checkbox("Superseded attempts", !!query.get("superseded"), (on) => this.#update({ superseded: on })),
      viewControls(board),
    ];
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

  /** @param {Params} changes */
  #update(changes) {
    query.set(changes);
    this.render();
  }
}

/** @param {Alert} alert */
const isFiring = (alert) => alert.state === "firing";

/** @param {string} value @param {string} label @returns {[string, string]} */
const pair = (value, label) => [value, label];
